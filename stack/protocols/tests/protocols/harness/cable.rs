//! What happens to a frame between the two hosts.

use std::time::Duration;

use fastrand::Rng;
use fastsock_protocols::util::time::Instant;
use smoltcp::wire::Ipv4Packet;

/// The cable's impairments, which are the same each way. The fractions are probabilities.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cable {
    pub delay: Duration,
    pub loss: f64,
    pub duplication: f64,
    pub reordering: f64,
    pub corruption: f64,
    /// The probability of a CE mark on an ECN-capable packet.
    pub marking: f64,
    /// The bottleneck's rate in bit/s, and the length of its queue in full frames.
    pub bottleneck: Option<(u64, u32)>,
}

#[derive(Default)]
pub(crate) struct Direction {
    pub is_cut: bool,
    /// The number of frames to drop next.
    pub to_lose: u32,
    /// Frames that found the bottleneck's queue full.
    pub overflows: u64,
    free_at: Instant,
}

impl Direction {
    /// Calls `arrive` with the time and number of each copy that gets through.
    pub(crate) fn carry(
        &mut self,
        cable: &Cable,
        random: &mut Rng,
        now: Instant,
        mut frame: Vec<u8>,
        mut arrive: impl FnMut(Instant, u64, Vec<u8>),
    ) {
        if self.to_lose > 0 {
            self.to_lose -= 1;
            return;
        }
        let Some(left_at) = self.queue(cable, now, frame.len()) else { return };
        if random.f64() < cable.marking {
            mark(&mut frame);
        }
        // Corrupt only transport bytes: ARP has no checksum, and a corrupt IP header could draw a
        // real ICMP error.
        let transport = if frame[12] == 0x86 { 54 } else { 34 };
        if frame[13] != 0x06 && random.f64() < cable.corruption {
            let at = random.usize(transport..frame.len());
            frame[at] ^= 1 << random.u8(..8);
        }
        let twin = (random.f64() < cable.duplication).then(|| frame.clone());
        for (copy, frame) in (0..).zip([frame].into_iter().chain(twin)) {
            let detour = if random.f64() < cable.reordering { 3.0 * random.f64() } else { 0.0 };
            if random.f64() >= cable.loss && !self.is_cut {
                arrive(left_at + cable.delay.mul_f64(1.0 + detour), copy, frame);
            }
        }
    }

    /// When the frame leaves the bottleneck, or `None` if the queue is full.
    fn queue(&mut self, cable: &Cable, now: Instant, length: usize) -> Option<Instant> {
        let Some((rate, queue)) = cable.bottleneck else { return Some(now) };
        let time =
            |length: usize| Duration::from_nanos((length as u64 + 24) * 8_000_000_000 / rate);
        if self.free_at - now >= time(1514) * queue {
            self.overflows += 1;
            return None;
        }
        self.free_at = self.free_at.max(now) + time(length);
        Some(self.free_at)
    }
}

/// Sets the CE mark on an ECN-capable packet (RFC 3168 §5).
pub(crate) fn mark(frame: &mut [u8]) {
    match frame[12..14] {
        [0x08, 0x00] if frame[15] & 0x03 != 0 => {
            frame[15] |= 0x03;
            Ipv4Packet::new_unchecked(&mut frame[14..]).fill_checksum();
        }
        [0x86, 0xdd] if frame[15] & 0x30 != 0 => frame[15] |= 0x30,
        _ => {}
    }
}
