//! TCP headers and sequence numbers (RFC 9293 §3.1).

use std::ops::{Add, Sub};

use smoltcp::wire::{TcpOption, TcpPacket};

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;
pub const ECE: u8 = 0x40;
pub const CWR: u8 = 0x80;

/// Values of the IP header's ECN field (RFC 3168 §5).
pub const ECN_CAPABLE: u8 = 0b10;
pub const ECN_CONGESTED: u8 = 0b11;

pub const MIN_HEADER: usize = 20;
pub const SEQ_AT: usize = 4;
pub const FLAGS_AT: usize = 13;
pub const CHECKSUM_AT: usize = 16;
/// RFC 7323 §2.3.
pub const MAX_SCALE: u8 = 14;
/// What the timestamp option takes of every segment, with its padding.
pub const TIMESTAMP_LEN: usize = 12;
/// RFC 7323 appendix A: how nearly everyone starts the options.
const TIMESTAMP_PREFIX: [u8; 4] = [1, 1, 8, 10];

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timestamp {
    pub value: u32,
    pub echo: u32,
}

/// As many SACK blocks as fit beside a timestamp (RFC 2018 §3).
#[derive(Clone, Copy, Debug, Default)]
pub struct Blocks {
    edges: [(Seq, Seq); 3],
    count: u8,
}

impl Blocks {
    /// Does nothing if it is full.
    pub fn push(&mut self, block: (Seq, Seq)) {
        if let Some(place) = self.edges.get_mut(usize::from(self.count)) {
            *place = block;
            self.count += 1;
        }
    }
}

impl std::ops::Deref for Blocks {
    type Target = [(Seq, Seq)];

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.edges[..self.count.into()]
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
    pub sack: Blocks,
    pub timestamp: Option<Timestamp>,
    /// The IP header's ECN field.
    pub ecn: u8,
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
        let flags = segment[FLAGS_AT] & (FIN | SYN | RST | PSH | ACK | ECE | CWR);
        let (mut header, length) =
            (Self::new(flags, seq, ack, fixed.window_len()), fixed.header_len());
        let mut options = segment.get(MIN_HEADER..length.into())?;
        if let Some((option, rest)) = options.split_first_chunk::<TIMESTAMP_LEN>()
            && let &[TIMESTAMP_PREFIX, value, echo] = option.as_chunks().0
        {
            let [value, echo] = [value, echo].map(u32::from_be_bytes);
            (header.timestamp, options) = (Some(Timestamp { value, echo }), rest);
        }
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
                TcpOption::SackRange(blocks) => {
                    for (left, right) in blocks.into_iter().flatten() {
                        self.sack.push((Seq(left), Seq(right)));
                    }
                }
                TcpOption::TimeStamp { tsval: value, tsecr: echo } => {
                    self.timestamp = Some(Timestamp { value, echo });
                }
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
        let words = options.into_iter().filter(|it| *it).count();
        let sack = if self.sack.is_empty() { 0 } else { 4 + 8 * self.sack.len() };
        MIN_HEADER + 4 * words + sack + self.timestamp.map_or(0, |_| TIMESTAMP_LEN)
    }

    /// Writes the header with a checksum of zero, and returns its length. A SYN has no SACK blocks.
    #[inline]
    pub fn write(&self, into: &mut [u8], source_port: u16, destination_port: u16) -> usize {
        let mut length = MIN_HEADER;
        let mut word = |bytes: [u8; 4]| {
            into[length..length + 4].copy_from_slice(&bytes);
            length += 4;
        };
        if let Some(Timestamp { value, echo }) = self.timestamp {
            [TIMESTAMP_PREFIX, value.to_be_bytes(), echo.to_be_bytes()]
                .into_iter()
                .for_each(&mut word);
        }
        if let Some([high, low]) = self.mss.map(u16::to_be_bytes) {
            word([2, 4, high, low]);
        }
        if let Some(scale) = self.scale {
            word([1, 3, 3, scale]);
        }
        if self.sack_permitted {
            word([1, 1, 4, 2]);
        }
        if !self.sack.is_empty() {
            word([1, 1, 5, 2 + 8 * self.sack.count]);
            for (left, right) in self.sack.iter() {
                word(left.0.to_be_bytes());
                word(right.0.to_be_bytes());
            }
        }
        let ports = u32::from(source_port) << 16 | u32::from(destination_port);
        let control = (length as u32) << 26 | u32::from(self.flags) << 16 | u32::from(self.window);
        let words = [ports, self.seq.0, self.ack.0, control, 0].map(u32::to_be_bytes);
        into[..MIN_HEADER].copy_from_slice(words.as_flattened());
        length
    }
}
