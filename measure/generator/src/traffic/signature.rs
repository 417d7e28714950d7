//! The twelve bytes that begin a test frame's UDP payload.

use crate::time::Nanos;

pub(crate) const LENGTH: usize = 12;
/// A stamp counts in units of this many nanoseconds, so it wraps after 17 s.
const STAMP_UNIT: Nanos = 4;

pub(super) const IPV4: [u8; 2] = [0x08, 0x00];
pub(super) const IPV6: [u8; 2] = [0x86, 0xdd];
const VLAN: [[u8; 2]; 2] = [[0x81, 0x00], [0x88, 0xa8]];
pub(super) const UDP: u8 = 17;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Signature {
    /// A trial's tag in the upper three bytes, and the sender's number in the lowest.
    pub origin: u32,
    pub sequence: u32,
    /// When a latency probe was sent. Other frames have 0.
    pub stamp: u32,
}

impl Signature {
    pub(crate) fn origin(tag: u32, sender: u8) -> u32 {
        tag << 8 | u32::from(sender)
    }

    /// The sender's number, if this frame belongs to the trial with that tag.
    #[inline]
    pub(crate) fn sender_in(self, tag: u32) -> Option<u8> {
        (self.origin & !0xff == tag << 8).then_some(self.origin as u8)
    }

    pub(crate) fn stamp(now: Nanos) -> u32 {
        ((now / STAMP_UNIT) as u32).max(1)
    }

    /// How long ago a probe was sent.
    #[inline]
    pub(crate) fn age(self, now: Nanos) -> Option<Nanos> {
        (self.stamp != 0)
            .then(|| Nanos::from(Self::stamp(now).wrapping_sub(self.stamp)) * STAMP_UNIT)
    }

    #[inline]
    pub(crate) fn write(self, bytes: &mut [u8; LENGTH]) {
        bytes[..4].copy_from_slice(&self.origin.to_be_bytes());
        bytes[4..8].copy_from_slice(&self.sequence.to_be_bytes());
        bytes[8..].copy_from_slice(&self.stamp.to_be_bytes());
    }

    /// The signature's contribution to the UDP checksum.
    #[inline]
    pub(crate) fn sum(self) -> u64 {
        u64::from(self.origin) + u64::from(self.sequence) + u64::from(self.stamp)
    }

    /// Reads the bytes where a signature would be, from any UDP frame. A device may have added VLAN
    /// tags.
    #[inline]
    pub(crate) fn find(frame: &[u8]) -> Option<Self> {
        let (kind, packet) = untagged(frame)?;
        let header: &[u8; 20] = packet.first_chunk()?;
        let header_length = match *kind {
            IPV4 if header[9] == UDP => usize::from(header[0] & 0xf) * 4,
            IPV6 if header[6] == UDP => 40,
            _ => return None,
        };
        let bytes: &[u8; LENGTH] = packet.get(header_length + 8..)?.first_chunk()?;
        let word = |index: usize| u32::from_be_bytes(bytes.as_chunks().0[index]);
        Some(Self { origin: word(0), sequence: word(1), stamp: word(2) })
    }
}

/// The EtherType behind any VLAN tags, and what follows it.
#[inline]
pub(super) fn untagged(frame: &[u8]) -> Option<(&[u8; 2], &[u8])> {
    let (mut kind, mut packet) = frame.get(12..)?.split_first_chunk::<2>()?;
    while VLAN.contains(kind) {
        (kind, packet) = packet.get(2..)?.split_first_chunk()?;
    }
    Some((kind, packet))
}
