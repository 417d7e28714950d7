//! The loops for IPv4 packets that have no options.

use super::martians::Suspects;
use super::{BATCH, Pass, UNDECIDED, whole};
use crate::net::ETHERNET_HEADER;
use crate::net::ip::IPV4_HEADER;
use crate::routing::TargetId;
use crate::wire::{Frame, Wire};

/// The offsets below count from the start of the frame.
type Headers = [u8; ETHERNET_HEADER + IPV4_HEADER];
const TYPE: usize = 12;
const LENGTH: usize = 16;
const TTL: usize = 22;
const CHECKSUM: usize = 24;
const SOURCE: usize = 26;
const DESTINATION: usize = 30;

impl<W: Wire> Pass<'_, '_, W> {
    /// Sets every exit. Returns whether all are decided.
    #[inline(never)]
    pub(super) fn forward_ipv4(&mut self, frames: &mut [W::Frame], exits: &mut [u16]) -> bool {
        let mut targets = [0; BATCH];
        self.look_up_ipv4(frames, &mut targets);
        let (own_mac, suspects, mut all_decided) = (self.own_mac(), self.suspects, true);
        for ((frame, exit), target) in frames.iter_mut().zip(exits).zip(targets) {
            let port = whole(frame).and_then(|frame| {
                is_ordinary(frame.first_chunk()?, frame.len(), own_mac, suspects).then_some(())?;
                let port = self.adjacencies.address(self.io, target, frame)?;
                lower_ttl(frame.first_chunk_mut()?);
                Some(port)
            });
            *exit = port.unwrap_or_else(|| {
                all_decided = false;
                UNDECIDED
            });
        }
        all_decided
    }

    /// This loop is so short that the CPU has many frames' and routes' cache misses under way at
    /// once, which prefetches them for the next. What it finds for other frames is never used.
    #[inline(always)]
    fn look_up_ipv4(&self, frames: &[W::Frame], targets: &mut [TargetId; BATCH]) {
        let look_up = self.io.net.routes.fib.ipv4.reader();
        for (frame, target) in frames.iter().zip(targets) {
            if let Some(headers) = frame.head().first_chunk() {
                *target = look_up(u32::from_be_bytes(field(headers, DESTINATION))) as TargetId;
            }
        }
    }
}

/// RFC 1812 §5.2.2's checks, and that the frame is sent to us and may go on.
#[inline(always)]
fn is_ordinary(headers: &Headers, length: usize, own_mac: [u8; 6], suspects: &Suspects) -> bool {
    let word = |at| u64::from(u32::from_le_bytes(field(headers, at)));
    let sum = word(14) + word(18) + word(22) + word(26) + word(30);
    let total = usize::from(u16::from_be_bytes(field(headers, LENGTH)));
    // The type, then version 4 with five words of header.
    word(TYPE) & 0xff_ffff == 0x45_0008
        && field(headers, 0) == own_mac
        // A one's complement sum is all ones just when the plain sum is a multiple of that.
        && sum.is_multiple_of(0xffff)
        && total.wrapping_sub(IPV4_HEADER) <= length - size_of::<Headers>()
        && headers[TTL] > 1
        && !suspects.has_ipv4(field(headers, SOURCE), headers[DESTINATION])
}

/// RFC 1624, in little-endian order, where the TTL is the low byte of its word.
#[inline(always)]
fn lower_ttl(headers: &mut Headers) {
    headers[TTL] -= 1;
    let raised = u32::from(u16::from_le_bytes(field(headers, CHECKSUM))) + 1;
    let checksum = (raised + u32::from(raised >= 0xffff)) as u16;
    headers[CHECKSUM..][..2].copy_from_slice(&checksum.to_le_bytes());
}

#[inline(always)]
fn field<const N: usize>(headers: &Headers, at: usize) -> [u8; N] {
    *headers[at..].first_chunk().expect("the offsets are constants within the headers")
}
