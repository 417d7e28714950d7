//! The forwarding fast path for IPv6. A router need not examine extension headers (RFC 8200 §4).

use fearless_simd::prelude::*;

use super::adjacency::Hop;
use super::martians::{OwnAddresses, ipv6_key, is_ordinary_ipv6};
use super::{Batch, Egress, FastPath, REFUSED, field};
use crate::boundary::device::Device;
use crate::host_config::Mac;
use crate::net::ip::IPV6_HEADER;
use crate::net::{ETHERNET_HEADER, ETHERTYPE_IPV6};
use crate::util::simd::{Lanes, Words, groups};

/// The offsets below count from the start of the frame.
type Headers = [u8; ETHERNET_HEADER + IPV6_HEADER];
const HOP_LIMIT: usize = 21;
const SOURCE: usize = 22;

/// The hop limit, which is the high byte of its half-word, falls by one.
pub(super) const HOP: Hop = {
    let mut hop = [0; _];
    hop[HOP_LIMIT / 2] = 0xff00;
    hop
};

impl<D: Device> FastPath<'_, '_, D> {
    /// Like `forward_ipv4`.
    #[inline(always)]
    pub(super) fn forward_ipv6(
        &mut self,
        simd: impl Simd,
        frames: &mut [D::Frame],
        egress: &mut Egress,
    ) -> u64 {
        let mut spare = [0; _];
        let mut batch = Batch::new(&mut spare);
        batch.fill(simd, frames);
        let mut destinations = [Lanes::ZERO; 4];
        check(simd, &mut batch, &mut destinations, self.own_mac(), &self.own_addresses[1]);
        let mut targets = Lanes::ZERO;
        self.io.net.routes.fib.ipv6.get_all(simd, &destinations, batch.count, &mut targets);
        let untouched = batch.rewrite(simd, self.adjacencies.cached(), &targets, &HOP, egress);
        self.resolve(simd, frames, egress, untouched, &targets, &HOP)
    }
}

/// Reads each frame's destination, and refuses the frame unless it is valid, is addressed to our MAC, and
/// has a hop limit and addresses that allow forwarding.
#[inline(always)]
pub(super) fn check(
    simd: impl Simd,
    batch: &mut Batch<{ size_of::<Headers>() }>,
    destinations: &mut [Lanes; 4],
    own_mac: Mac,
    own_addresses: &OwnAddresses,
) {
    for group in groups(batch.count) {
        let length = batch.lengths.load(simd, group);
        let [mac_back, _, ethertype, version, length_and_limit, ..] = batch.columns(simd, group, 2);
        let [a, b, c, d, destination @ ..] = batch.columns(simd, group, SOURCE);
        let must_be_zero = (batch.fronts(simd, group) ^ u32::from_le_bytes(field(&own_mac, 0)))
            | (mac_back ^ u32::from_le_bytes(field(&own_mac, 2)))
            | ((ethertype >> 16) ^ u32::from(ETHERTYPE_IPV6.swap_bytes()))
            | ((version & 0xf0) ^ 0x60);
        let must_not_be_zero =
            (length_and_limit >> 25).min(own_addresses.distance(simd, ipv6_key([a, b, c, d])));
        let is_forwardable = must_be_zero.simd_eq(0)
            & (length_and_limit.swap_bytes() >> 16).simd_le(length - size_of::<Headers>() as u32)
            & is_ordinary_ipv6(a.swap_bytes())
            & is_ordinary_ipv6(destination[0].swap_bytes())
            & must_not_be_zero.simd_ne(0);
        batch.lengths.store(group, is_forwardable.select(length, Words::splat(simd, REFUSED)));
        for (lanes, words) in destinations.iter_mut().zip(destination) {
            lanes.store(group, words.swap_bytes());
        }
    }
}
