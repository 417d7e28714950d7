//! TCP headers and sequence numbers (RFC 9293 §3.1).

use std::ops::{Add, Sub};

use smoltcp::wire::TcpPacket;

use crate::util::checksum::Sum;

pub(super) const FIN: u8 = 0x01;
pub(super) const SYN: u8 = 0x02;
pub(super) const RST: u8 = 0x04;
pub(super) const PSH: u8 = 0x08;
pub(super) const ACK: u8 = 0x10;
pub(super) const ECE: u8 = 0x40;
pub(super) const CWR: u8 = 0x80;

/// ECT(0) and CE (congestion experienced) in the IP header's ECN field (RFC 3168 §5).
pub(super) const ECN_ECT0: u8 = 0b10;
pub(super) const ECN_CE: u8 = 0b11;

pub(super) const MIN_HEADER: usize = 20;
pub(super) const SEQ_AT: usize = 4;
pub(super) const FLAGS_AT: usize = 13;
pub(super) const CHECKSUM_AT: usize = 16;
/// The MSS of an IPv4 or IPv6 peer that announces none (RFC 9293 §3.7.1).
pub(super) const DEFAULT_MSS_V4: u16 = 536;
pub(super) const DEFAULT_MSS_V6: u16 = 1220;
/// The largest window scale (RFC 7323 §2.3).
pub(super) const MAX_SCALE: u8 = 14;
/// The bytes that the timestamp option takes in every segment, with its padding.
pub(super) const TIMESTAMP_LEN: usize = 12;
/// NOP, NOP, and the timestamp's kind and length: the layout that nearly every sender uses
/// (RFC 7323 appendix A).
const TIMESTAMP_PREFIX: u32 = u32::from_be_bytes([option::NOP, option::NOP, option::TIMESTAMP, 10]);

/// The kinds of option. Kind 0 ends the list.
mod option {
    pub(super) const NOP: u8 = 1;
    pub(super) const MSS: u8 = 2;
    pub(super) const WINDOW_SCALE: u8 = 3;
    pub(super) const SACK_PERMITTED: u8 = 4;
    pub(super) const SACK: u8 = 5;
    pub(super) const TIMESTAMP: u8 = 8;
}

/// A sequence number. Unlike smoltcp's, its arithmetic cannot panic, whatever a peer sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Seq(pub u32);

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
    pub(super) fn past(self, other: Self) -> usize {
        (self - other).max(0) as usize
    }

    pub(super) fn previous(self) -> Self {
        Self(self.0.wrapping_sub(1))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Timestamp {
    pub tsval: u32,
    pub tsecr: u32,
}

/// Up to three SACK blocks, which is as many as fit beside a timestamp (RFC 2018 §3).
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SackBlocks {
    edges: [(Seq, Seq); 3],
    count: u8,
}

impl SackBlocks {
    /// Adds a block, unless there are three already.
    pub(super) fn push(&mut self, block: (Seq, Seq)) {
        if let Some(place) = self.edges.get_mut(usize::from(self.count)) {
            *place = block;
            self.count += 1;
        }
    }
}

impl std::ops::Deref for SackBlocks {
    type Target = [(Seq, Seq)];

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.edges[..usize::from(self.count).min(3)]
    }
}

/// A TCP header, without its ports and checksum.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Header {
    pub seq: Seq,
    pub ack: Seq,
    pub flags: u8,
    pub window: u16,
    pub mss: Option<u16>,
    pub scale: Option<u8>,
    pub sack_permitted: bool,
    pub sack: SackBlocks,
    pub timestamp: Option<Timestamp>,
    /// The IP header's ECN field.
    pub ecn: u8,
}

impl Header {
    pub(super) fn new(flags: u8, seq: Seq, ack: Seq, window: u16) -> Self {
        Self { seq, ack, flags, window, ..Self::default() }
    }

    /// Becomes the header of `segment`. Returns its length in bytes, or `None` if it is malformed.
    ///
    /// It is parsed in place, since copying fields that were just written would stall the CPU.
    #[inline(always)]
    pub(super) fn parse(&mut self, segment: &[u8]) -> Option<usize> {
        let fixed = TcpPacket::new_unchecked(segment.get(..MIN_HEADER)?);
        let (seq, ack) = (Seq(fixed.seq_number().0 as u32), Seq(fixed.ack_number().0 as u32));
        let flags = segment[FLAGS_AT] & (FIN | SYN | RST | PSH | ACK | ECE | CWR);
        let length = fixed.header_len().into();
        let mut options = segment.get(MIN_HEADER..length)?;
        (self.seq, self.ack, self.flags, self.window) = (seq, ack, flags, fixed.window_len());
        (self.mss, self.scale, self.sack_permitted, self.sack.count) = (None, None, false, 0);
        self.timestamp = None;
        if let Some((option, rest)) = options.split_first_chunk::<TIMESTAMP_LEN>()
            && let &[prefix, tsval, tsecr] = option.as_chunks().0
            && u32::from_be_bytes(prefix) == TIMESTAMP_PREFIX
        {
            let [tsval, tsecr] = [tsval, tsecr].map(u32::from_be_bytes);
            (self.timestamp, options) = (Some(Timestamp { tsval, tsecr }), rest);
        }
        if !options.is_empty() {
            self.read_options(options);
        }
        Some(length)
    }

    /// As in Linux, an option of the wrong size is skipped, and one that overruns the header ends the
    /// list. The segment is still accepted.
    #[inline(never)]
    fn read_options(&mut self, mut options: &[u8]) {
        let word = u32::from_be_bytes;
        loop {
            while let [option::NOP, rest @ ..] = options {
                options = rest;
            }
            let &[kind @ 1..=u8::MAX, length @ 2..=u8::MAX, ..] = options else { return };
            let Some((whole, rest)) = options.split_at_checked(length.into()) else { return };
            match (kind, &whole[2..], whole[2..].as_chunks()) {
                (option::MSS, &[high, low], _) => {
                    self.mss = Some(u16::from_be_bytes([high, low])).filter(|mss| *mss > 0)
                }
                (option::WINDOW_SCALE, &[scale], _) => self.scale = Some(scale.min(MAX_SCALE)),
                (option::SACK_PERMITTED, [], _) => self.sack_permitted = true,
                (option::SACK, _, (edges, [])) if edges.len().is_multiple_of(2) => {
                    for &[left, right] in edges.as_chunks().0 {
                        self.sack.push((Seq(word(left)), Seq(word(right))));
                    }
                }
                (option::TIMESTAMP, _, (&[tsval, tsecr], [])) => {
                    self.timestamp = Some(Timestamp { tsval: word(tsval), tsecr: word(tsecr) })
                }
                _ => {}
            }
            options = rest;
        }
    }

    pub(super) fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// SEG.LEN: the sequence numbers that the segment takes, counting its SYN and FIN.
    pub(super) fn seg_len(&self, payload: usize) -> usize {
        payload + usize::from(self.has(SYN)) + usize::from(self.has(FIN))
    }

    /// The reset that answers this segment (RFC 9293 §3.10.7.1).
    pub(super) fn reset_reply(&self, payload: usize) -> Self {
        match self.has(ACK) {
            true => Self::new(RST, self.ack, Seq(0), 0),
            false => Self::new(RST | ACK, Seq(0), self.seq + self.seg_len(payload), 0),
        }
    }

    /// The number of bytes that `write` produces.
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        let usual = MIN_HEADER + self.timestamp.map_or(0, |_| TIMESTAMP_LEN);
        if !self.has_rare_options() {
            return usual;
        }
        let options = [self.mss.is_some(), self.scale.is_some(), self.sack_permitted];
        let words = options.into_iter().filter(|it| *it).count();
        usual + 4 * words + if self.sack.is_empty() { 0 } else { 4 + 8 * self.sack.len() }
    }

    /// Whether there may be options other than the timestamp.
    #[inline(always)]
    fn has_rare_options(&self) -> bool {
        self.has(SYN) || self.sack.count > 0
    }

    /// Writes the header with a checksum of zero. A SYN has no SACK blocks.
    #[inline]
    pub(super) fn write(&self, into: &mut [u8], source_port: u16, destination_port: u16) {
        self.write_as((self.seq, self.flags), into, (source_port, destination_port));
    }

    /// Like `write`, with the sequence number and flags of one segment of a burst. Returns the sum
    /// of the bytes.
    #[inline(always)]
    pub(super) fn write_as(
        &self,
        (seq, flags): (Seq, u8),
        into: &mut [u8],
        (source_port, destination_port): (u16, u16),
    ) -> Sum {
        let (ports, length) =
            (u32::from(source_port) << 16 | u32::from(destination_port), self.len());
        let control = (length as u32) << 26 | u32::from(flags) << 16 | u32::from(self.window);
        let (fixed, mut options) = into[..length].split_at_mut(MIN_HEADER);
        let mut sum = Sum::writing(fixed, [ports, seq.0, self.ack.0, control, 0]);
        if let Some(Timestamp { tsval, tsecr }) = self.timestamp {
            let timestamp;
            (timestamp, options) = options.split_at_mut(TIMESTAMP_LEN);
            sum = sum + Sum::writing(timestamp, [TIMESTAMP_PREFIX, tsval, tsecr]);
        }
        if options.is_empty() { sum } else { sum + self.write_rare_options(options) }
    }

    #[inline(never)]
    fn write_rare_options(&self, into: &mut [u8]) -> Sum {
        use option::{MSS, NOP, SACK, SACK_PERMITTED, WINDOW_SCALE};
        let (mut places, mut sum) = (into.as_chunks_mut().0.iter_mut(), Sum::default());
        let mut word = |bytes: [u8; 4]| {
            *places.next().expect("`len` has counted it") = bytes;
            sum = sum + Sum::field(u32::from_be_bytes(bytes));
        };
        if let Some([high, low]) = self.mss.map(u16::to_be_bytes) {
            word([MSS, 4, high, low]);
        }
        if let Some(scale) = self.scale {
            word([NOP, WINDOW_SCALE, 3, scale]);
        }
        if self.sack_permitted {
            word([NOP, NOP, SACK_PERMITTED, 2]);
        }
        if !self.sack.is_empty() {
            word([NOP, NOP, SACK, 2 + 8 * self.sack.count]);
            for (left, right) in self.sack.iter() {
                word(left.0.to_be_bytes());
                word(right.0.to_be_bytes());
            }
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use smoltcp::wire::TcpOption;

    use super::*;

    type Fields = (Option<u16>, Option<u8>, bool, Vec<(Seq, Seq)>, Option<Timestamp>);

    fn read(options: &[u8]) -> Fields {
        let mut header = Header::default();
        header.read_options(options);
        (header.mss, header.scale, header.sack_permitted, header.sack.to_vec(), header.timestamp)
    }

    #[test]
    fn options_read_as_smoltcp_has_written_them_in_any_order_among_bad_ones() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (mss, scale, count) = (random.u16(..3), random.u8(..20), random.usize(1..=3));
            let (tsval, tsecr) = (random.u32(..), random.u32(..));
            let blocks =
                std::array::from_fn(|nth| (nth < count).then(|| (random.u32(..), random.u32(..))));
            let mut options = [
                TcpOption::MaxSegmentSize(mss),
                TcpOption::WindowScale(scale),
                TcpOption::SackPermitted,
                TcpOption::SackRange(blocks),
                TcpOption::TimeStamp { tsval, tsecr },
                TcpOption::NoOperation,
                // An odd size is wrong for each of these kinds, or they are unknown.
                TcpOption::Unknown {
                    kind: random.u8(2..12),
                    data: &[7; 11][..3 + 2 * random.usize(..5)],
                },
            ];
            random.shuffle(&mut options);
            let mut bytes = vec![0; 100];
            options.iter().fold(0, |at, option| {
                option.emit(&mut bytes[at..][..option.buffer_len()]);
                at + option.buffer_len()
            });
            let edges = blocks.iter().flatten().map(|&(left, right)| (Seq(left), Seq(right)));
            let (mss, scale) = (Some(mss).filter(|&mss| mss > 0), Some(scale.min(MAX_SCALE)));
            assert_eq!(
                read(&bytes),
                (mss, scale, true, edges.collect(), Some(Timestamp { tsval, tsecr }))
            );
        }
    }

    #[test]
    fn the_list_ends_at_its_end_mark_or_an_impossible_length() {
        for end in [[0, 2], [9, 0], [9, 1], [9, 6]] {
            let (mss, scale, ..) = read(&[&[2, 4, 5, 0][..], &end, &[3, 3, 7]].concat());
            assert_eq!((mss, scale), (Some(1280), None), "{end:?}");
        }
    }
}
