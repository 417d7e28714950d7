//! One direction of an impaired cable: a queue, a link of limited rate, loss and delay.
//!
//! Whether a frame is lost, and when it arrives, are decided as it is sent. So the model stays
//! exact however seldom it is polled.

use std::collections::VecDeque;
use std::time::Duration;

/// The FCS, the preamble and the gap between frames.
const WIRE_OVERHEAD: usize = 24;
/// Shorter frames are padded to this length.
const MIN_FRAME: usize = 60;
/// Without a `queue`, the sender waits behind this many frames, as at a NIC's transmit ring.
const TRANSMIT_RING: usize = 1024;
/// The rate in bit/s that sizes the delay line of a cable with no `rate`.
const ASSUMED_RATE: u64 = 10_000_000_000;
const MAX_IN_FLIGHT: f64 = 262_144.0;
/// The number of fractional bits in the fixed-point nanoseconds of `byte_time` and `wire_free_at`.
const FRACTION_BITS: u32 = 32;

/// The rate limit, delay and loss of a cable. The default is a perfect cable.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Impairments {
    /// The line rate in bit/s, including each frame's FCS, preamble and inter-frame gap.
    pub rate: Option<u64>,
    pub delay: Duration,
    /// The probability that a frame is lost, from 0 to 1.
    pub loss: f64,
    /// The queue length in frames, beyond which frames are tail-dropped. With `None`, the sender
    /// waits instead.
    pub queue: Option<u32>,
    /// Decides which frames are lost. With `None` they differ from run to run.
    pub seed: Option<u32>,
}

impl Impairments {
    /// How many frames one direction may hold, beyond those of a perfect cable.
    pub fn capacity(&self) -> u32 {
        if *self == Self::default() {
            return 0;
        }
        let bytes = self.rate.unwrap_or(ASSUMED_RATE) as f64 / 8.0 * self.delay.as_secs_f64();
        // Allow for full-size frames on any path, and for minimum-size frames on all but the
        // longest.
        let in_flight = (bytes / 1200.0).max((bytes / 84.0).min(16_384.0)).min(MAX_IN_FLIGHT);
        // Add the queue, and as much again for frames that have arrived and await the next poll.
        in_flight as u32 + 2 * self.queue.unwrap_or(0).max(TRANSMIT_RING as u32)
    }
}

/// Frames that a cable has dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CableDrops {
    pub lost: u64,
    pub queue_full: u64,
}

/// Applies [`Impairments`] to frames. Times are nanoseconds on a clock of the caller's choice.
#[derive(Debug)]
pub struct Shaper<F> {
    impairments: Impairments,
    capacity: usize,
    byte_time: u128,
    wire_free_at: u128,
    /// The queued and in-flight frames, each with the time at which its last bit is transmitted.
    frames: VecDeque<(u64, F)>,
    /// How many of `frames` are known to have left the queue.
    departed: usize,
    random: fastrand::Rng,
    pub drops: CableDrops,
}

impl<F> Shaper<F> {
    pub fn new(impairments: Impairments, seed: u64) -> Self {
        let byte_time = |rate: u64| (8_000_000_000 << FRACTION_BITS) / u128::from(rate.max(1));
        Self {
            impairments,
            capacity: (impairments.capacity() as usize).max(TRANSMIT_RING),
            byte_time: impairments.rate.map_or(0, byte_time),
            wire_free_at: 0,
            frames: VecDeque::new(),
            departed: 0,
            random: fastrand::Rng::with_seed(seed),
            drops: CableDrops::default(),
        }
    }

    pub fn rate(&self) -> Option<u64> {
        self.impairments.rate
    }

    /// Takes frames from the front of `offered`, and returns how many. `length` leaves out the FCS.
    pub fn accept(&mut self, now: u64, offered: &mut Vec<F>, length: fn(&F) -> usize) -> usize {
        let Impairments { rate, delay, loss, queue, .. } = self.impairments;
        // With no rate and no delay, frames stay in the queue until the receiver takes them.
        if rate.is_some() || !delay.is_zero() {
            while self.frames.get(self.departed).is_some_and(|(sent, _)| *sent <= now) {
                self.departed += 1;
            }
        }
        let queue_limit = queue.map_or(TRANSMIT_RING, |queue| queue as usize);
        let in_queue = self.frames.len() - self.departed;
        let mut room = self.capacity - self.frames.len();
        if rate.is_some() || delay.is_zero() {
            room = room.min(queue_limit.saturating_sub(in_queue));
        }
        let taken = if queue.is_some() { offered.len() } else { offered.len().min(room) };
        self.drops.queue_full += taken.saturating_sub(room) as u64;
        self.wire_free_at = self.wire_free_at.max(u128::from(now) << FRACTION_BITS);
        for frame in offered.drain(..taken).take(room) {
            let bytes = length(&frame).max(MIN_FRAME) + WIRE_OVERHEAD;
            self.wire_free_at += self.byte_time * bytes as u128;
            if loss > 0.0 && self.random.f64() < loss {
                self.drops.lost += 1;
            } else {
                self.frames.push_back(((self.wire_free_at >> FRACTION_BITS) as u64, frame));
            }
        }
        taken
    }

    /// The next frame that has reached the far end.
    #[inline]
    pub fn deliver(&mut self, now: u64) -> Option<F> {
        self.next_arrival().filter(|&arrival| arrival <= now)?;
        self.departed = self.departed.saturating_sub(1);
        self.frames.pop_front().map(|(_, frame)| frame)
    }

    #[inline]
    pub fn next_arrival(&self) -> Option<u64> {
        self.frames.front().map(|(sent, _)| sent + self.impairments.delay.as_nanos() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIGABIT: Impairments = Impairments {
        rate: Some(1_000_000_000),
        delay: Duration::ZERO,
        loss: 0.0,
        queue: None,
        seed: None,
    };

    fn offer(shaper: &mut Shaper<usize>, now: u64, count: usize, length: usize) -> usize {
        shaper.accept(now, &mut vec![length; count], |length| *length)
    }

    fn arrived(shaper: &mut Shaper<usize>, now: u64) -> usize {
        std::iter::from_fn(|| shaper.deliver(now)).count()
    }

    #[test]
    fn a_gigabit_carries_what_ethernet_does_and_makes_the_sender_wait() {
        for (length, per_second) in [(42, 1_488_095), (60, 1_488_095), (1514, 81_274)] {
            let mut shaper = Shaper::new(GIGABIT, 0);
            let turn = |now| {
                offer(&mut shaper, now, 1000, length);
                arrived(&mut shaper, now)
            };
            assert_eq!((0..=1_000_000_000).step_by(500_000).map(turn).sum::<usize>(), per_second);
            assert_eq!(shaper.drops, CableDrops::default());
        }
    }

    #[test]
    fn a_queue_drops_its_tail_and_frames_in_flight_take_no_room_in_it() {
        let delay = Duration::from_millis(5);
        let mut shaper = Shaper::new(Impairments { queue: Some(64), delay, ..GIGABIT }, 0);
        assert_eq!(offer(&mut shaper, 0, 100, 60), 100);
        assert_eq!((shaper.drops.queue_full, shaper.next_arrival()), (36, Some(5_000_672)));
        offer(&mut shaper, 10 * 672, 11, 60);
        assert_eq!(shaper.drops.queue_full, 37);
        let counts = [5_000_671, 5_000_672, 6_000_000].map(|now| arrived(&mut shaper, now));
        assert_eq!(counts, [0, 1, 73]);
    }

    #[test]
    fn without_a_rate_the_queue_is_before_the_receiver() {
        let mut shaper = Shaper::new(Impairments { queue: Some(8), ..Impairments::default() }, 0);
        (0..10).for_each(|now| _ = offer(&mut shaper, now, 1, 60));
        assert_eq!((shaper.drops.queue_full, arrived(&mut shaper, 10)), (2, 8));
    }

    #[test]
    fn loss_takes_its_share() {
        let mut shaper = Shaper::new(Impairments { loss: 0.01, ..Impairments::default() }, 1);
        let turn = |now| offer(&mut shaper, now, 100, 60) - arrived(&mut shaper, now);
        let missing: usize = (0..10_000).map(turn).sum();
        assert!((9_700..10_300).contains(&missing) && missing as u64 == shaper.drops.lost);
    }
}
