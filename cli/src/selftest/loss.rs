//! Whether frames are lost at the highest rate that one CPU can send and receive.
//!
//! Fewer frames are in flight than the far end's ring holds. So a slow or interrupted CPU lowers the
//! rate and loses nothing, and any loss is the fault of a port or of the cable.

use std::time::Instant;

use fastsock_protocols::net::ETHERNET_HEADER;
use fastsock_session::Protocol::Udp;

use super::path::Path;
use super::probe::{Probe, Version};
use super::report::Finding;

const BURST: u32 = 32;
const LARGEST_WINDOW: u32 = 256;
const FEWEST_FRAMES: u32 = 1000;
/// The IP packet in a 64-byte frame.
const SMALLEST_PACKET: usize = 46;
const FCS: usize = 4;
const STAMP: usize = 8;

pub(super) fn small_frames(path: &mut Path) -> Finding {
    examine(path, SMALLEST_PACKET)
}

pub(super) fn large_frames(path: &mut Path) -> Finding {
    examine(path, path.from.mtu)
}

fn examine(path: &mut Path, packet: usize) -> Finding {
    let probe = path.probe(Version::Ipv4, Udp).sized(packet);
    let mut stream = Stream::new(probe);
    let seconds = run(path, &mut stream);
    let (sent, lost) = (stream.made, stream.made - stream.received);
    let (size, rate) = (stream.template.len() + FCS, f64::from(stream.received) / seconds);
    let (mpps, gigabits) = (rate / 1e6, rate * size as f64 * 8e-9);
    let traffic =
        format!("{sent} frames of {size} bytes, at {mpps:.3} Mpps or {gigabits:.2} Gbit/s");
    if lost == 0 && sent > 0 {
        return Finding::ok(format!("none is lost of {traffic}"));
    }
    let damaged = Some(stream.damaged).filter(|&count| count > 0);
    let damaged = damaged.map_or(String::new(), |count| format!(", {count} of them by damage,"));
    Finding::failed(
        format!("{lost} are lost{damaged} of {traffic}"),
        format!(
            "for rx_errors, change the cable or its transceivers; for rx_missed, look at the card's \
             PCIe link with `lspci -vv`, or raise `rx_descriptors` on {}; with neither, look for a \
             switch or a rate limit between the ports",
            path.to.name
        ),
    )
}

/// Sends for the path's duration, and waits for the rest. Returns the time to the last arrival.
fn run(path: &mut Path, stream: &mut Stream) -> f64 {
    let window = (u32::from(path.to.port.descriptors.rx) / 2).clamp(1, LARGEST_WINDOW);
    let (started, mut unsent) = (Instant::now(), Vec::new());
    let mut last_arrival = started;
    loop {
        let now = Instant::now();
        let is_sending = (now - started < path.duration || stream.made < FEWEST_FRAMES)
            && stream.made < u32::MAX - BURST;
        let burst = BURST.min(window);
        if is_sending && stream.made - stream.next_expected + burst <= window {
            path.from.pool.make(&mut unsent, burst as usize, |buffer| stream.write(buffer));
        }
        let has_sent = !unsent.is_empty() && path.from.queues[0].send(&mut unsent) > 0;
        let before = stream.received;
        path.receive(|_, mbuf| stream.take(mbuf.head()));
        if stream.received > before || has_sent {
            last_arrival = Instant::now();
        }
        let is_complete = !is_sending && stream.received == stream.made;
        if is_complete || now.saturating_duration_since(last_arrival) > path.patience() {
            return (last_arrival - started).as_secs_f64().max(f64::MIN_POSITIVE);
        }
    }
}

/// Numbered frames, and which of them have arrived.
struct Stream {
    probe: Probe,
    template: Vec<u8>,
    stamp_at: usize,
    made: u32,
    /// One more than the highest number that has arrived.
    next_expected: u32,
    received: u32,
    damaged: u32,
    /// A bit for each number, so that a duplicate cannot hide a loss.
    has_come: Vec<u64>,
}

impl Stream {
    fn new(probe: Probe) -> Self {
        let mut payload: Vec<_> = (0..probe.payload).map(|at| at as u8).collect();
        payload[..STAMP].copy_from_slice(&stamp(0));
        let (template, stamp_at) =
            (probe.complete_frame(&payload), ETHERNET_HEADER + probe.headers());
        let (made, next_expected, received, damaged, has_come) = Default::default();
        Self { probe, template, stamp_at, made, next_expected, received, damaged, has_come }
    }

    fn write(&mut self, buffer: &mut [u8]) -> usize {
        buffer[..self.template.len()].copy_from_slice(&self.template);
        buffer[self.stamp_at..][..STAMP].copy_from_slice(&stamp(self.made));
        if self.made.is_multiple_of(u64::BITS) {
            self.has_come.push(0);
        }
        self.made += 1;
        self.template.len()
    }

    fn take(&mut self, frame: &[u8]) {
        let Some(number) = self.number_of(frame) else {
            self.damaged += u32::from(self.probe.owns(frame));
            return;
        };
        let (word, bit) = (&mut self.has_come[number as usize / 64], 1 << (number % 64));
        self.received += u32::from(*word & bit == 0);
        *word |= bit;
        self.next_expected = self.next_expected.max(number + 1);
    }

    /// The number of a frame that is ours and intact.
    fn number_of(&self, frame: &[u8]) -> Option<u32> {
        let (headers, payload) = frame.split_at_checked(self.stamp_at)?;
        let (found, rest) = payload.split_first_chunk::<STAMP>()?;
        let number = u32::from_be_bytes(*found.first_chunk()?);
        let is_intact = *found == stamp(number)
            && self.template.starts_with(headers)
            && rest.starts_with(&self.template[self.stamp_at + STAMP..]);
        (is_intact && number < self.made).then_some(number)
    }
}

/// A number and its complement, whose sum is the same for all, so that one checksum fits every frame.
fn stamp(number: u32) -> [u8; STAMP] {
    (u64::from(number) << 32 | u64::from(!number)).to_be_bytes()
}
