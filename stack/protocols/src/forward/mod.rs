//! Forwarding, a burst at a time and in place.
//!
//! Ordinary packets are looked up, checked and rewritten in tight loops (`ipv4`, `ipv6`), which
//! only ever forward a packet or leave it untouched. `exception` takes whatever they leave: it
//! alone drops, answers, fragments, and finds the packets that are the host's own.

mod adjacency;
mod fragments;
mod ipv4;
mod ipv6;
mod martians;
mod slow_path;

use slow_path::Fate;

use crate::boundary::device::{Device, Frame};
use crate::counters::Counter;
use crate::net::Io;
use crate::route::addresses::Addresses;
use crate::util::range_map::BATCH;
use adjacency::Adjacencies;
use martians::Suspects;

/// In place of the port that a frame leaves by.
const UNDECIDED: u16 = u16::MAX;

/// What one lcore remembers in order to forward for one host.
pub struct Forwarder {
    adjacencies: Adjacencies,
    suspects: Box<Suspects>,
    exits: Vec<u16>,
}

impl Forwarder {
    pub fn new(addresses: &Addresses) -> Self {
        let suspects = Box::new(Suspects::new(addresses));
        Self { adjacencies: Adjacencies::default(), suspects, exits: Vec::new() }
    }

    pub fn routes_changed(&mut self) {
        self.adjacencies.forget();
    }

    /// Takes every frame out of `burst`, and adds to `own` those that are for this host.
    #[inline]
    pub fn forward<D: Device>(
        &mut self,
        io: &mut Io<D>,
        port: u16,
        burst: &mut Vec<D::Frame>,
        own: &mut Vec<D::Frame>,
    ) {
        self.adjacencies.refresh(io);
        let Self { adjacencies, suspects, exits } = self;
        exits.resize(burst.len(), UNDECIDED);
        for (frames, exits) in burst.chunks_mut(BATCH).zip(exits.chunks_mut(BATCH)) {
            let mut pass = Pass { io, adjacencies, suspects, port };
            if !pass.forward_ipv4(frames, exits) {
                pass.forward_ipv6(frames, exits);
            }
        }

        let Some(&first) = exits.first() else { return };
        if first != UNDECIDED && exits.iter().fold(true, |same, exit| same & (*exit == first)) {
            io.net.forwarded[usize::from(port)] += burst.len() as u64;
            return io.device.send_all(first, burst);
        }
        for (frame, &exit) in burst.drain(..).zip(exits.iter()) {
            if exit != UNDECIDED {
                io.net.forwarded[usize::from(port)] += 1;
                io.device.send(exit, frame);
                continue;
            }
            match io.forward_exception(port, &frame) {
                Ok(Fate::Own) => own.push(frame),
                Ok(Fate::Copied) => io.net.forwarded[usize::from(port)] += 1,
                Err(reason) => io.count(reason),
            }
        }
    }
}

/// What the loops over one batch share.
struct Pass<'p, 'io, D> {
    io: &'p mut Io<'io, D>,
    adjacencies: &'p mut Adjacencies,
    suspects: &'p Suspects,
    /// Where the batch came in.
    port: u16,
}

impl<D> Pass<'_, '_, D> {
    fn own_mac(&self) -> [u8; 6] {
        self.io.net.ports[usize::from(self.port)].mac
    }
}

/// The frame's bytes, unless it is a chain.
#[inline(always)]
fn whole(frame: &mut impl Frame) -> Option<&mut [u8]> {
    let is_chain = frame.tail().next().is_some();
    (!is_chain).then(|| frame.head_mut())
}

type Verdict<T> = Result<T, Counter>;
