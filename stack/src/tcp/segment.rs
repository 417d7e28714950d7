//! TCP headers and sequence numbers (RFC 9293 §3.1).

use std::ops::{Add, Sub};

use smoltcp::wire::{TcpOption, TcpPacket};

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;

pub const MIN_HEADER: usize = 20;
pub const SEQ_AT: usize = 4;
pub const FLAGS_AT: usize = 13;
pub const CHECKSUM_AT: usize = 16;
/// RFC 7323 §2.3.
const MAX_SCALE: u8 = 14;

/// Unlike smoltcp's, its arithmetic cannot panic, whatever a peer sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seq(pub u32);

impl Add<usize> for Seq {
    type Output = Self;

    fn add(self, count: usize) -> Self {
        Self(self.0.wrapping_add(count as u32))
    }
}

impl Sub for Seq {
    type Output = isize;

    /// How far this is ahead of `other`; negative if it is behind.
    fn sub(self, other: Self) -> isize {
        self.0.wrapping_sub(other.0) as i32 as isize
    }
}

impl Seq {
    /// How far this is ahead of `other`; 0 if it is behind.
    pub fn past(self, other: Self) -> usize {
        (self - other).max(0) as usize
    }

    pub fn previous(self) -> Self {
        Self(self.0.wrapping_sub(1))
    }
}

/// A header without its ports and checksum.
#[derive(Clone, Copy, Debug, Default)]
pub struct Header {
    pub seq: Seq,
    pub ack: Seq,
    pub flags: u8,
    pub window: u16,
    pub mss: Option<u16>,
    pub scale: Option<u8>,
    pub sack_permitted: bool,
    /// The first SACK block.
    pub sack: Option<(u32, u32)>,
}

impl Header {
    pub fn new(flags: u8, seq: Seq, ack: Seq, window: u16) -> Self {
        Self { seq, ack, flags, window, ..Self::default() }
    }

    /// The header and its length.
    #[inline(always)]
    pub fn parse(segment: &[u8]) -> Option<(Self, usize)> {
        let fixed = TcpPacket::new_unchecked(segment.get(..MIN_HEADER)?);
        let (seq, ack) = (Seq(fixed.seq_number().0 as u32), Seq(fixed.ack_number().0 as u32));
        let flags = segment[FLAGS_AT] & (FIN | SYN | RST | PSH | ACK);
        let (mut header, length) =
            (Self::new(flags, seq, ack, fixed.window_len()), fixed.header_len());
        let options = segment.get(MIN_HEADER..length.into())?;
        if !options.is_empty() {
            header.read_options(options);
        }
        Some((header, length.into()))
    }

    /// As in Linux, a broken option ends the list and spoils nothing else.
    fn read_options(&mut self, mut options: &[u8]) {
        while let Ok((rest, option)) = TcpOption::parse(options) {
            match option {
                TcpOption::EndOfList => break,
                TcpOption::MaxSegmentSize(mss) => self.mss = Some(mss).filter(|mss| *mss > 0),
                TcpOption::WindowScale(scale) => self.scale = Some(scale.min(MAX_SCALE)),
                TcpOption::SackPermitted => self.sack_permitted = true,
                TcpOption::SackRange([first, ..]) => self.sack = first,
                _ => {}
            }
            options = rest;
        }
    }

    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// How many sequence numbers a segment takes with this header and payload.
    pub fn span(&self, payload: usize) -> usize {
        payload + usize::from(self.has(SYN)) + usize::from(self.has(FIN))
    }

    /// The reset that answers this segment (RFC 9293 §3.10.7.1).
    pub fn reset_reply(&self, payload: usize) -> Self {
        match self.has(ACK) {
            true => Self::new(RST, self.ack, Seq(0), 0),
            false => Self::new(RST | ACK, Seq(0), self.seq + self.span(payload), 0),
        }
    }

    /// The length that `write` gives it.
    pub fn len(&self) -> usize {
        let options = [self.mss.is_some(), self.scale.is_some(), self.sack_permitted];
        MIN_HEADER + 4 * options.into_iter().filter(|it| *it).count() + self.sack.map_or(0, |_| 12)
    }

    /// Writes the header with a checksum of zero, and returns its length: 44 at most.
    #[inline]
    pub fn write(&self, into: &mut [u8], source_port: u16, destination_port: u16) -> usize {
        let mut length = MIN_HEADER;
        let mut word = |bytes: [u8; 4]| {
            into[length..length + 4].copy_from_slice(&bytes);
            length += 4;
        };
        if let Some([high, low]) = self.mss.map(u16::to_be_bytes) {
            word([2, 4, high, low]);
        }
        if let Some(scale) = self.scale {
            word([1, 3, 3, scale]);
        }
        if self.sack_permitted {
            word([1, 1, 4, 2]);
        }
        if let Some((left, right)) = self.sack {
            [[1, 1, 5, 10], left.to_be_bytes(), right.to_be_bytes()].into_iter().for_each(word);
        }
        let ports = u32::from(source_port) << 16 | u32::from(destination_port);
        let control = (length as u32) << 26 | u32::from(self.flags) << 16 | u32::from(self.window);
        let words = [ports, self.seq.0, self.ack.0, control, 0].map(u32::to_be_bytes);
        into[..MIN_HEADER].copy_from_slice(words.as_flattened());
        length
    }
}
