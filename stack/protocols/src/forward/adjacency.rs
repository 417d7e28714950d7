//! The adjacency cache: from a route's target to the egress port and the Ethernet addresses.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::time::Duration;

use fearless_simd::prelude::*;
use fearless_simd::{mask32x8, u8x16, u8x32, u16x16, u32x8};
use zerocopy::{Immutable, IntoBytes};

use crate::boundary::device::Device;
use crate::net::routes::Routes;
use crate::net::transit::Transit;
use crate::net::{ETHERNET_HEADER, Io, ip};
use crate::route::{Gateway, Target, TargetId};
use crate::util::time::Instant;

/// How long adjacencies are cached. They must expire, because only a lookup in the neighbour table
/// starts a probe of a stale neighbour.
const LIFETIME: Duration = Duration::from_secs(1);

/// What forwarding adds to each little-endian half-word at the front of a frame, without a carry.
pub(super) type Hop = [u16; 16];

#[derive(Clone, Copy, Default, Immutable, IntoBytes)]
#[repr(C, align(16))]
pub(super) struct Adjacency {
    /// The destination and source MAC addresses, as they stand in the frame.
    pub macs: [u8; 12],
    pub port: u16,
    /// 0 while the adjacency is unresolved, so that one comparison tests both that and the MTU.
    pub max_frame_len: u16,
}

/// The cached adjacencies. Only targets with a single gateway are cached.
#[derive(Default)]
pub(super) struct Adjacencies {
    by_target: Vec<Adjacency>,
    known: Vec<TargetId>,
    neighbors_version: u64,
    expiry: Instant,
}

impl Adjacencies {
    pub(super) fn invalidate(&mut self) {
        self.expiry = Instant::ZERO;
    }

    #[inline]
    pub(super) fn refresh<D>(&mut self, io: &Io<D>) {
        if io.now >= self.expiry || io.net.neighbors.version() != self.neighbors_version {
            self.forget_all(io);
        }
    }

    #[cold]
    fn forget_all<D>(&mut self, io: &Io<D>) {
        for target in self.known.drain(..) {
            self.by_target[usize::from(target)] = Adjacency::default();
        }
        self.by_target.resize(io.net.routes.fib.targets.len(), Adjacency::default());
        (self.neighbors_version, self.expiry) = (io.net.neighbors.version(), io.now + LIFETIME);
    }

    /// The adjacencies by target.
    #[inline]
    pub(super) fn cached(&self) -> &[Adjacency] {
        &self.by_target
    }

    /// The adjacency for a validated frame. Returns `None` if the frame needs the slow path.
    #[inline(never)]
    pub(super) fn resolve<D: Device>(
        &mut self,
        io: &mut Io<D>,
        id: TargetId,
        frame: &[u8],
    ) -> Option<Adjacency> {
        let target = &io.net.routes.fib.targets[usize::from(id)];
        let is_single = matches!(target, Target::Via(gateways) if gateways.len() == 1);
        let (port, next_hop) = next_hop(&io.net.routes, target, &frame[ETHERNET_HEADER..])?;
        let destination = io.neighbor_mac(port, next_hop, None)?;
        let own = &io.net.ports[usize::from(port)];
        let max_frame_len = own.mtu.saturating_add(ETHERNET_HEADER as u16);
        let mut adjacency = Adjacency { macs: [0; 12], port, max_frame_len };
        adjacency.macs[..6].copy_from_slice(&destination);
        adjacency.macs[6..].copy_from_slice(&own.mac);
        let cached = &mut self.by_target[usize::from(id)];
        if is_single && cached.max_frame_len == 0 {
            *cached = adjacency;
            self.known.push(id);
        }
        adjacency.fits(frame.len() as u32).then_some(adjacency)
    }
}

impl Adjacency {
    #[inline(always)]
    pub(super) fn fits(&self, frame_len: u32) -> bool {
        frame_len <= u32::from(self.max_frame_len)
    }

    /// Writes the Ethernet addresses and counts the hop, in one store. Returns the egress port.
    #[inline(always)]
    pub(super) fn rewrite<S: Simd>(&self, simd: S, frame: &mut [u8], hop: &Hop) -> u16 {
        let front = &mut frame[..size_of::<Hop>()];
        let own = u8x16::from_slice(simd, self.as_bytes());
        let is_address = mask32x8::from_bitmask(simd, 0b111);
        let old: u32x8<S> = u8x32::from_slice(simd, front).bitcast();
        let new: u16x16<S> =
            is_address.select(own.combine(u8x16::splat(simd, 0)).bitcast(), old).bitcast();
        (new + u16x16::load_array_ref(simd, hop)).to_bytes().store_slice(front);
        self.port
    }
}

/// The egress port and next hop for a packet. Its fixed IP header must be complete.
#[inline(always)]
pub(super) fn next_hop(routes: &Routes, target: &Target, packet: &[u8]) -> Option<(u16, IpAddr)> {
    match target {
        Target::Link(port) if packet[0] >> 4 == 4 => {
            Some((*port, IpAddr::from(*packet[16..].first_chunk::<4>()?)))
        }
        Target::Link(port) => Some((*port, IpAddr::from(*packet[24..].first_chunk::<16>()?))),
        Target::Via(gateways) => {
            let gateway = Gateway::choose(gateways, || flow_hash(routes, packet));
            Some((gateway.port, gateway.address))
        }
        _ => None,
    }
}

/// The ECMP hash. Fragments are hashed by their addresses alone, since only the first has ports.
#[inline]
fn flow_hash(routes: &Routes, packet: &[u8]) -> u32 {
    Transit::parse(packet).map_or(0, |packet| {
        let [from, to] = packet.ports().unwrap_or_default().map(u64::from);
        let rest = from << 24 | to << 8 | u64::from(packet.protocol);
        let rest = if packet.is_fragment { 0 } else { rest };
        let (source, destination) = (ip::bits(packet.source), ip::bits(packet.destination));
        routes.flow_hasher.hash_one((source, destination, rest)) as u32
    })
}
