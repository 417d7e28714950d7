//! Forwarding, a burst at a time and in place.
//!
//! The fast path (`ipv4`, `ipv6`) looks up, checks and rewrites ordinary packets in tight loops. It
//! either forwards a packet or leaves it untouched. `slow_path` takes the rest: it alone drops
//! packets, sends ICMP errors, fragments, and finds the packets that are for the host itself.

mod adjacency;
mod batch;
mod fragments;
mod ipv4;
mod ipv6;
mod martians;
mod slow_path;
#[cfg(test)]
mod tests;

use std::hint::cold_path;

use fastsock_session::wake::ones;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u16x16};

use crate::boundary::device::{Device, Frame, total_bytes};
use crate::host_config::Mac;
use crate::net::{ETHERTYPE_IPV6, Io};
use crate::route::TargetId;
use crate::route::addresses::Addresses;
use crate::util::range_map::BATCH;
use crate::util::simd::Lanes;
use adjacency::{Adjacencies, Hop};
use batch::{Batch, Egress, REFUSED, UNDECIDED, Untouched};
use martians::OwnAddresses;
use slow_path::Disposition;

/// One lcore's forwarding state for one host.
pub(crate) struct Forwarder {
    adjacencies: Adjacencies,
    /// IPv4's, and then IPv6's.
    own_addresses: [OwnAddresses; 2],
    level: Level,
    /// For each batch of a burst. The entries beyond those are stale.
    egress: Vec<Egress>,
}

impl Forwarder {
    pub(crate) fn new(addresses: &Addresses) -> Self {
        Self {
            adjacencies: Adjacencies::default(),
            own_addresses: [false, true].map(|is_ipv6| OwnAddresses::of(addresses.all(), is_ipv6)),
            level: Level::new(),
            egress: Vec::new(),
        }
    }

    pub(crate) fn routes_changed(&mut self) {
        self.adjacencies.invalidate();
    }

    /// Takes every frame out of `burst`, and adds to `own` those that are for this host. Returns the
    /// total length of all.
    #[inline]
    pub(crate) fn forward<D: Device>(
        &mut self,
        io: &mut Io<D>,
        port: u16,
        burst: &mut Vec<D::Frame>,
        own: &mut Vec<D::Frame>,
    ) -> u64 {
        self.adjacencies.refresh(io);
        let Self { adjacencies, own_addresses, level, egress } = self;
        if egress.len() * BATCH < burst.len() {
            cold_path();
            egress.resize(burst.len().div_ceil(BATCH), Egress::NONE);
        }
        let mut fast_path = FastPath { io, adjacencies, own_addresses, port };
        let Some((only_port, bytes)) =
            dispatch!(*level, simd => fast_path.forward_all(simd, burst, egress))
        else {
            return self.send_each(io, port, burst, own);
        };
        io.net.forwarded[usize::from(port)] += burst.len() as u64;
        io.device.send_all(only_port, burst, bytes.into());
        bytes.into()
    }

    /// The rest of [`Self::forward`], for a burst whose frames do not all leave by one port.
    #[inline(never)]
    fn send_each<D: Device>(
        &self,
        io: &mut Io<D>,
        port: u16,
        burst: &mut Vec<D::Frame>,
        own: &mut Vec<D::Frame>,
    ) -> u64 {
        let bytes = total_bytes(burst);
        for (frame, &egress) in burst.drain(..).zip(self.egress.iter().flat_map(|it| &it.ports)) {
            if egress != UNDECIDED {
                io.net.forwarded[usize::from(port)] += 1;
                io.device.send(egress, frame);
                continue;
            }
            match io.forward_slow_path(port, &frame) {
                Ok(Disposition::Local) => own.push(frame),
                Ok(Disposition::Forwarded) => io.net.forwarded[usize::from(port)] += 1,
                Err(reason) => io.count(reason),
            }
        }
        bytes
    }
}

/// The state that the fast path's loops share for one burst.
struct FastPath<'p, 'io, D> {
    io: &'p mut Io<'io, D>,
    adjacencies: &'p mut Adjacencies,
    own_addresses: &'p [OwnAddresses; 2],
    /// The port that the burst arrived on.
    port: u16,
}

impl<D: Device> FastPath<'_, '_, D> {
    /// Sets each frame's egress port. If all are forwarded to the same, returns it and their total length.
    #[inline(always)]
    fn forward_all(
        &mut self,
        simd: impl Simd,
        burst: &mut [D::Frame],
        egress: &mut [Egress],
    ) -> Option<(u16, u32)> {
        let (mut agreeing, mut bytes) = (0, 0);
        for (nth, frames) in burst.chunks_mut(BATCH).enumerate() {
            egress[nth] = Egress::NONE;
            self.forward(simd, frames, &mut egress[nth]);
            bytes += egress[nth].bytes;
            for ports in egress[nth].ports.as_chunks().0 {
                let is_same = u16x16::load_array_ref(simd, ports).simd_eq(egress[0].ports[0]);
                agreeing += is_same.to_bitmask().count_ones() as usize;
            }
        }
        let first = egress.first()?.ports[0];
        (first != UNDECIDED && agreeing == burst.len() && agreeing > 0).then_some((first, bytes))
    }

    /// Sets the egress port of each frame that it forwards. A batch often has only one IP version, so
    /// that of its first frame goes first.
    #[inline(always)]
    fn forward(&mut self, simd: impl Simd, frames: &mut [D::Frame], egress: &mut Egress) {
        let is_ipv6 = |it: &D::Frame| it.head().get(12..14) == Some(&ETHERTYPE_IPV6.to_be_bytes());
        let begins_with_ipv6 = is_ipv6(&frames[0]);
        let mut takes_ipv6 = begins_with_ipv6;
        // This runs once or twice. As a loop, it inlines each version's code only once.
        loop {
            let refused = match takes_ipv6 {
                true => self.forward_ipv6(simd, frames, egress),
                false => self.forward_ipv4(simd, frames, egress),
            };
            if takes_ipv6 != begins_with_ipv6
                || ones(refused).all(|lane| is_ipv6(&frames[lane]) == begins_with_ipv6)
            {
                return;
            }
            takes_ipv6 = !takes_ipv6;
        }
    }

    #[inline(always)]
    fn own_mac(&self) -> Mac {
        self.io.net.ports[usize::from(self.port)].mac
    }

    /// Readies the frames that had no cached adjacency for their next hops, and sets their egress ports,
    /// unless that needs the slow path. Returns a bit for each frame that has failed the checks.
    #[inline(always)]
    fn resolve(
        &mut self,
        simd: impl Simd,
        frames: &mut [D::Frame],
        egress: &mut Egress,
        left: Untouched,
        targets: &Lanes,
        hop: &Hop,
    ) -> u64 {
        for lane in ones(left.uncached) {
            let bytes = frames[lane].head_mut();
            if let Some(adjacency) =
                self.adjacencies.resolve(self.io, targets[lane] as TargetId, bytes)
            {
                egress.ports[lane] = adjacency.rewrite(simd, bytes, hop);
            }
        }
        left.refused
    }
}

#[inline(always)]
fn field<const N: usize>(headers: &[u8], at: usize) -> [u8; N] {
    *headers[at..].first_chunk().expect("the offsets are constants within the headers")
}
