//! The forwarding fast path for IPv4 packets that have no options.

use fearless_simd::prelude::*;

use super::adjacency::Hop;
use super::martians::{OwnAddresses, distance_from_martians};
use super::{Batch, Egress, FastPath, REFUSED, field};
use crate::boundary::device::Device;
use crate::host_config::Mac;
use crate::net::ip::IPV4_HEADER;
use crate::net::{ETHERNET_HEADER, ETHERTYPE_IPV4};
use crate::util::simd::{Lanes, Words, groups};

/// The offsets below count from the start of the frame.
type Headers = [u8; ETHERNET_HEADER + IPV4_HEADER];
const TTL: usize = 22;

/// Version 4, and a header of five words.
const VERSION_AND_LENGTH: u32 = 0x45;
/// The largest word at `TTL`, little-endian, whose checksum can rise by one without a carry.
const LARGEST_TTL_WORD: u32 = 0xfffd_ffff;
const LARGEST_QUOTIENT: u32 = u32::MAX / 0xffff;
/// The TTL falls by one, and so the checksum rises by one (RFC 1624).
pub(super) const HOP: Hop = {
    let mut hop = [0; _];
    (hop[TTL / 2], hop[TTL / 2 + 1]) = (u16::MAX, 1);
    hop
};

impl<D: Device> FastPath<'_, '_, D> {
    /// Forwards what it can, and returns a bit for each frame that fails the checks.
    #[inline(always)]
    pub(super) fn forward_ipv4(
        &mut self,
        simd: impl Simd,
        frames: &mut [D::Frame],
        egress: &mut Egress,
    ) -> u64 {
        let mut spare = [0; _];
        let mut batch = Batch::new(&mut spare);
        batch.fill(simd, frames);
        let mut destinations = Lanes::ZERO;
        check(simd, &mut batch, &mut destinations, self.own_mac(), &self.own_addresses[0]);
        let mut targets = Lanes::ZERO;
        self.io.net.routes.fib.ipv4.get_all(simd, &destinations, batch.count, &mut targets);
        let untouched = batch.rewrite(simd, self.adjacencies.cached(), &targets, &HOP, egress);
        self.resolve(simd, frames, egress, untouched, &targets, &HOP)
    }
}

/// Reads each frame's destination, and refuses the frame unless it passes the checks of RFC 1812 §5.2.2,
/// is addressed to our MAC, and has a TTL and addresses that allow forwarding.
#[inline(always)]
pub(super) fn check(
    simd: impl Simd,
    batch: &mut Batch<{ size_of::<Headers>() }>,
    destinations: &mut Lanes,
    own_mac: Mac,
    own_addresses: &OwnAddresses,
) {
    for group in groups(batch.count) {
        let [mac_back, _, ethertype, version, id, ttl, source, destination] =
            batch.columns(simd, group, 2);
        let (length, total) = (batch.lengths.load(simd, group), version.swap_bytes() & 0xffff);
        let must_be_zero = (batch.fronts(simd, group) ^ u32::from_le_bytes(field(&own_mac, 0)))
            | (mac_back ^ u32::from_le_bytes(field(&own_mac, 2)))
            | ((ethertype >> 16) ^ u32::from(ETHERTYPE_IPV4.swap_bytes()))
            | ((version & 0xff) ^ VERSION_AND_LENGTH);
        let must_not_be_zero = (distance_from_martians(source)
            .min(distance_from_martians(destination)))
        .min((ttl & 0xfe).min(own_addresses.distance(simd, source)));
        let is_forwardable = must_be_zero.simd_eq(0)
            & (total - IPV4_HEADER as u32).simd_le(length - size_of::<Headers>() as u32)
            & ttl.simd_le(LARGEST_TTL_WORD)
            & sum_divided([version, id, ttl, source, destination]).simd_le(LARGEST_QUOTIENT)
            & must_not_be_zero.simd_ne(0);
        batch.lengths.store(group, is_forwardable.select(length, Words::splat(simd, REFUSED)));
        destinations.store(group, destination.swap_bytes());
    }
}

/// The sum of the words' halves, times the inverse of 0xffff modulo 2^32. A checksum is right if the sum
/// is a multiple of 0xffff. The product divides those exactly, and makes all other sums larger than
/// [`LARGEST_QUOTIENT`].
#[inline(always)]
fn sum_divided<S: Simd>([a, b, c, d, e]: [Words<S>; 5]) -> Words<S> {
    // The sum is `whole - high * 0xffff`.
    let (whole, high) =
        (a + b + c + d + e, (a >> 16) + (b >> 16) + (c >> 16) + (d >> 16) + (e >> 16));
    whole * LARGEST_QUOTIENT.wrapping_neg() - high
}
