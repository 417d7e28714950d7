//! The forwarding fast path for IPv4 packets that have no options.

use super::martians::MartianFilter;
use super::{BATCH, FastPath, UNDECIDED, contiguous};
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

impl<D: Device> FastPath<'_, '_, D> {
    /// Sets each frame's egress port, or `UNDECIDED`. Returns whether all frames got a port.
    #[inline(never)]
    pub(super) fn forward_ipv4(
        &mut self,
        frames: &mut [D::Frame],
        egress_ports: &mut [u16],
    ) -> bool {
        let mut targets = [0; BATCH];
        self.look_up_ipv4(frames, &mut targets);
        let (own_mac, martians, mut all_decided) = (mac_bits(self.own_mac()), self.martians, true);
        for ((frame, egress), target) in frames.iter_mut().zip(egress_ports).zip(&targets) {
            let port = contiguous(frame).and_then(|frame| {
                is_forwardable(frame.first_chunk()?, frame.len(), own_mac, martians)
                    .then_some(())?;
                let port = self.adjacencies.rewrite(self.io, *target as TargetId, frame)?;
                decrement_ttl(frame.first_chunk_mut()?);
                Some(port)
            });
            *egress = port.unwrap_or_else(|| {
                all_decided = false;
                UNDECIDED
            });
        }
        all_decided
    }

    /// Looks up each frame's destination in the FIB. The first loop is short enough for the cache
    /// misses of many frames to overlap, which also prefetches them for the checks. The results for
    /// frames that are not IPv4 are never used.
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

/// Whether the frame passes the checks of RFC 1812 §5.2.2, is addressed to our MAC, and has a TTL
/// and addresses that allow forwarding.
#[inline(always)]
fn is_forwardable(
    headers: &Headers,
    length: usize,
    own_mac: u64,
    martians: &MartianFilter,
) -> bool {
    let word = |at| u64::from(u32::from_le_bytes(field(headers, at)));
    let sum = word(14) + word(18) + word(22) + word(26) + word(30);
    let total = usize::from(u16::from_be_bytes(field(headers, LENGTH)));
    // The EtherType is IPv4, the version is 4, and the header length is five words.
    word(TYPE) & 0xff_ffff == 0x45_0008
        && u64::from_le_bytes(field(headers, 0)) << 16 == own_mac
        && is_all_ones(sum)
        && total.wrapping_sub(IPV4_HEADER) <= length - size_of::<Headers>()
        && headers[TTL] > 1
        && !martians.matches_ipv4(field(headers, SOURCE), headers[DESTINATION])
}

/// Whether a plain sum of words folds to 0xffff, which it does if it is a multiple of 0xffff.
/// Multiplying by the inverse of 0xffff modulo 2^64 divides the multiples exactly, and makes all
/// other values larger than any quotient.
#[inline(always)]
fn is_all_ones(sum: u64) -> bool {
    const LARGEST_QUOTIENT: u64 = u64::MAX / 0xffff;
    sum.wrapping_mul(LARGEST_QUOTIENT.wrapping_neg()) <= LARGEST_QUOTIENT
}

/// A MAC address in the form of a frame's first eight bytes, read little-endian and with the last
/// two shifted out.
fn mac_bits([a, b, c, d, e, f]: Mac) -> u64 {
    u64::from_le_bytes([0, 0, a, b, c, d, e, f])
}

/// Decrements the TTL and updates the checksum incrementally (RFC 1624). The arithmetic is
/// little-endian, which makes the TTL the low byte of its word.
#[inline(always)]
fn decrement_ttl(headers: &mut Headers) {
    headers[TTL] -= 1;
    let raised = u32::from(u16::from_le_bytes(field(headers, CHECKSUM))) + 1;
    let checksum = (raised + u32::from(raised >= 0xffff)) as u16;
    headers[CHECKSUM..][..2].copy_from_slice(&checksum.to_le_bytes());
}

#[inline(always)]
fn field<const N: usize>(headers: &Headers, at: usize) -> [u8; N] {
    *headers[at..].first_chunk().expect("the offsets are constants within the headers")
}
