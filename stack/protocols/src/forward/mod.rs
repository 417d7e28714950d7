//! Forwarding, a burst at a time and in place.
//!
//! The fast path (`ipv4`, `ipv6`) looks up, checks and rewrites ordinary packets in tight loops. It
//! either forwards a packet or leaves it untouched. `slow_path` takes the rest: it alone drops
//! packets, sends ICMP errors, fragments, and finds the packets that are for the host itself.

mod adjacency;
mod fragments;
mod ipv4;
mod ipv6;
mod martians;
mod slow_path;

use crate::boundary::device::{Device, Frame};
use crate::net::Io;
use crate::route::addresses::Addresses;
use crate::util::range_map::BATCH;
use adjacency::Adjacencies;
use martians::MartianFilter;
use slow_path::Disposition;

/// The egress port of a frame that the fast path has not forwarded.
const UNDECIDED: u16 = u16::MAX;

/// One lcore's forwarding state for one host.
pub(crate) struct Forwarder {
    adjacencies: Adjacencies,
    martians: Box<MartianFilter>,
    egress_ports: Vec<u16>,
}

impl Forwarder {
    pub(crate) fn new(addresses: &Addresses) -> Self {
        let martians = Box::new(MartianFilter::new(addresses));
        Self { adjacencies: Adjacencies::default(), martians, egress_ports: Vec::new() }
    }

    pub(crate) fn routes_changed(&mut self) {
        self.adjacencies.invalidate();
    }

    /// Takes every frame out of `burst`, and adds to `own` those that are for this host.
    #[inline]
    pub(crate) fn forward<D: Device>(
        &mut self,
        io: &mut Io<D>,
        port: u16,
        burst: &mut Vec<D::Frame>,
        own: &mut Vec<D::Frame>,
    ) {
        self.adjacencies.refresh(io);
        let Self { adjacencies, martians, egress_ports } = self;
        egress_ports.resize(burst.len(), UNDECIDED);
        for (frames, egress_ports) in burst.chunks_mut(BATCH).zip(egress_ports.chunks_mut(BATCH)) {
            let mut fast_path = FastPath { io, adjacencies, martians, port };
            if !fast_path.forward_ipv4(frames, egress_ports) {
                fast_path.forward_ipv6(frames, egress_ports);
            }
        }

        let Some(&first) = egress_ports.first() else { return };
        if first != UNDECIDED
            && egress_ports.iter().fold(true, |same, egress| same & (*egress == first))
        {
            io.net.forwarded[usize::from(port)] += burst.len() as u64;
            return io.device.send_all(first, burst);
        }
        for (frame, &egress) in burst.drain(..).zip(egress_ports.iter()) {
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
    }
}

/// The state that the fast path's loops share for one batch.
struct FastPath<'p, 'io, D> {
    io: &'p mut Io<'io, D>,
    adjacencies: &'p mut Adjacencies,
    martians: &'p MartianFilter,
    /// The port that the batch arrived on.
    port: u16,
}

impl<D> FastPath<'_, '_, D> {
    fn own_mac(&self) -> [u8; 6] {
        self.io.net.ports[usize::from(self.port)].mac
    }
}

/// The frame's bytes, or `None` if it is a chain of buffers.
#[inline(always)]
fn contiguous(frame: &mut impl Frame) -> Option<&mut [u8]> {
    let is_chain = frame.tail().next().is_some();
    (!is_chain).then(|| frame.head_mut())
}
