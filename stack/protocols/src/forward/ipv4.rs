//! The loops for IPv4 packets that have no options.

use super::martians::Suspects;
use super::{BATCH, Pass, UNDECIDED, whole};
use crate::boundary::device::{Device, Frame};
use crate::host_config::Mac;
use crate::net::ETHERNET_HEADER;
use crate::net::ip::IPV4_HEADER;
use crate::route::TargetId;

/// The offsets below count from the start of the frame.
type Headers = [u8; ETHERNET_HEADER + IPV4_HEADER];
const TYPE: usize = 12;
const LENGTH: usize = 16;
const TTL: usize = 22;
const CHECKSUM: usize = 24;
const SOURCE: usize = 26;
const DESTINATION: usize = 30;

impl<D: Device> Pass<'_, '_, D> {
    /// Sets every exit. Returns whether all are decided.
    #[inline(never)]
    pub(super) fn forward_ipv4(&mut self, frames: &mut [D::Frame], exits: &mut [u16]) -> bool {
        let mut targets = [0; BATCH];
        self.look_up_ipv4(frames, &mut targets);
        let (own_mac, suspects, mut all_decided) = (mac_bits(self.own_mac()), self.suspects, true);
        for ((frame, exit), target) in frames.iter_mut().zip(exits).zip(&targets) {
            let port = whole(frame).and_then(|frame| {
                is_ordinary(frame.first_chunk()?, frame.len(), own_mac, suspects).then_some(())?;
                let port = self.adjacencies.address(self.io, *target as TargetId, frame)?;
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

    /// The first loop is so short that the CPU has many frames' cache misses under way at once,
    /// which prefetches them for the checks. What is found for other frames is never used.
    #[inline(always)]
    fn look_up_ipv4(&self, frames: &[D::Frame], targets: &mut [u32; BATCH]) {
        let mut destinations = [0; BATCH];
        for (frame, destination) in frames.iter().zip(&mut destinations) {
            if let Some(headers) = frame.head().first_chunk() {
                *destination = u32::from_be_bytes(field(headers, DESTINATION));
            }
        }
        self.io.net.routes.fib.ipv4.get_all(&destinations[..frames.len()], targets);
    }
}

/// RFC 1812 §5.2.2's checks, and that the frame is sent to us and may go on.
#[inline(always)]
fn is_ordinary(headers: &Headers, length: usize, own_mac: u64, suspects: &Suspects) -> bool {
    let word = |at| u64::from(u32::from_le_bytes(field(headers, at)));
    let sum = word(14) + word(18) + word(22) + word(26) + word(30);
    let total = usize::from(u16::from_be_bytes(field(headers, LENGTH)));
    // The type, then version 4 with five words of header.
    word(TYPE) & 0xff_ffff == 0x45_0008
        && u64::from_le_bytes(field(headers, 0)) << 16 == own_mac
        && is_all_ones(sum)
        && total.wrapping_sub(IPV4_HEADER) <= length - size_of::<Headers>()
        && headers[TTL] > 1
        && !suspects.has_ipv4(field(headers, SOURCE), headers[DESTINATION])
}

/// Whether a plain sum of words folds to 0xffff, which is when it is a multiple of that. Multiplying
/// by the inverse of 0xffff modulo 2^64 divides the multiples exactly, and makes the rest larger.
#[inline(always)]
fn is_all_ones(sum: u64) -> bool {
    const LARGEST_QUOTIENT: u64 = u64::MAX / 0xffff;
    sum.wrapping_mul(LARGEST_QUOTIENT.wrapping_neg()) <= LARGEST_QUOTIENT
}

/// As a frame's first eight bytes have it, once the last two are shifted out.
fn mac_bits([a, b, c, d, e, f]: Mac) -> u64 {
    u64::from_le_bytes([0, 0, a, b, c, d, e, f])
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
