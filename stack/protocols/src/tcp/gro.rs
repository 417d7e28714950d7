//! GRO (generic receive offload): consecutive segments of one flow in a received burst are joined,
//! and reach the engine as one segment.
//!
//! Each payload is read once. The loop that verifies its checksum also copies it to where the
//! engine wants it: the session's receive queue, or else the host's buffer.

use super::copy_buffer::CopyBuffer;
use super::io::{HEADROOM, Placement, Segment};
use super::segment::{ACK, FLAGS_AT, Header, MIN_HEADER, PSH, SEQ_AT, TIMESTAMP_LEN};
use crate::boundary::device::Verified;
use crate::boundary::sessions::{Sessions, Stream, Tag};
use crate::net::ETHERNET_HEADER;
use crate::net::ip::{self, IPV4_HEADER, IPV6_HEADER};
use crate::util::checksum::Sum;

/// The largest TCP payload that fits in one IPv4 packet, and so the most that GRO joins.
pub(super) const MAX_PAYLOAD: usize = 65535 - 40;

/// The socket and the first header of the segments that GRO is joining.
pub(super) struct GroBatch {
    pub socket: u32,
    pub header: Header,
}

pub(super) struct Gro {
    pub batch: Option<GroBatch>,
    buffer: CopyBuffer,
    /// Set if the payload goes to a session's receive queue and not to `buffer`: that session's
    /// tag, and the payload's offset beyond the end of the queue.
    ahead: Option<(Tag, usize)>,
    room: usize,
    length: usize,
    count: u32,
}

/// Whether the segment carries data and nothing else.
pub(super) fn is_plain(header: &Header, payload: &[u8]) -> bool {
    header.flags & !PSH == ACK && !payload.is_empty()
}

/// The checksum of the IP addresses, then the TCP segment of the first frame and of the new one.
type Transports<'a> = (Sum, &'a [u8], &'a [u8]);

/// Returns `None` unless both frames are unfragmented IPv4 TCP packets whose Ethernet and IP
/// headers differ only in length, identification and checksum.
#[inline]
fn same_ipv4<'a>(first: &'a [u8], frame: &'a [u8], verified: Verified) -> Option<Transports<'a>> {
    const END: usize = ETHERNET_HEADER + IPV4_HEADER;
    let ((model, first_tcp), head) =
        (first.split_first_chunk::<END>()?, frame.first_chunk::<END>()?);
    let ip = &head[ETHERNET_HEADER..];
    let is_same =
        head[..16] == model[..16] && head[20..24] == model[20..24] && head[26..] == model[26..];
    let is_plain = (ip[0], ip[6] & 0x3f, ip[7], ip[9]) == (0x45, 0, 0, ip::TCP);
    let tcp = frame.get(END..ETHERNET_HEADER + usize::from(u16::from_be_bytes([ip[2], ip[3]])))?;
    let is_valid = is_same && is_plain && (verified.ipv4_header || Sum::of(ip).is_valid());
    is_valid.then(|| (Sum::of(&ip[12..]), first_tcp, tcp))
}

/// Like `same_ipv4`, for IPv6, where only the length may differ.
#[inline]
fn same_ipv6<'a>(first: &'a [u8], frame: &'a [u8]) -> Option<Transports<'a>> {
    const END: usize = ETHERNET_HEADER + IPV6_HEADER;
    let ((model, first_tcp), head) =
        (first.split_first_chunk::<END>()?, frame.first_chunk::<END>()?);
    let ip = &head[ETHERNET_HEADER..];
    let is_valid = head[..18] == model[..18] && head[20..] == model[20..] && ip[6] == ip::TCP;
    let tcp = frame.get(END..END + usize::from(u16::from_be_bytes([ip[4], ip[5]])))?;
    is_valid.then(|| (Sum::of(&ip[8..]), first_tcp, tcp))
}

impl Gro {
    pub(super) fn new() -> Self {
        let buffer = CopyBuffer::new(HEADROOM, MAX_PAYLOAD);
        Self { batch: None, buffer, ahead: None, room: 0, length: 0, count: 0 }
    }

    /// Copies the first payload of a batch. Returns `None` if the checksum is wrong.
    ///
    /// `reader` is the session that the payload is for. `headers` is the sum of the pseudo-header
    /// and the TCP header, or `None` if the port has already verified the checksum.
    #[inline]
    pub(super) fn begin(
        &mut self,
        sessions: &mut impl Sessions,
        placement: Placement,
        reader: Option<Tag>,
        payload: &[u8],
        headers: Option<Sum>,
    ) -> Option<()> {
        (self.length, self.count, self.room) = (0, 0, placement.room.min(MAX_PAYLOAD));
        self.ahead =
            reader.zip(placement.offset).filter(|_| (1..=self.room).contains(&payload.len()));
        self.append(sessions, payload, headers).or_else(|| {
            // The receive queue may be out of memory. Retry with our own buffer, because the header
            // must still be processed.
            self.ahead.take()?;
            self.append(sessions, payload, headers)
        })
    }

    /// Adds `frame` to the batch that the frame `first` began, if it is valid and next in sequence.
    /// Its headers are compared with the first frame's and not parsed, since equal bytes would pass
    /// the same checks.
    #[inline]
    pub(super) fn join(
        &mut self,
        sessions: &mut impl Sessions,
        first: &[u8],
        frame: &[u8],
        verified: Verified,
    ) -> Option<()> {
        let expected = self.batch.as_ref()?.header.seq + self.length;
        let (addresses, first_tcp, tcp) = match first.get(ETHERNET_HEADER)? >> 4 {
            4 => same_ipv4(first, frame, verified)?,
            _ => same_ipv6(first, frame)?,
        };
        let (model, header) =
            (first_tcp.first_chunk::<MIN_HEADER>()?, tcp.first_chunk::<MIN_HEADER>()?);
        let length = usize::from(header[12] >> 4) * 4;
        let (options, payload) = (tcp.get(MIN_HEADER..length)?, &tcp[length..]);
        // The TCP headers may differ only in the sequence number, PSH and the checksum.
        let comes_next = header[..SEQ_AT] == model[..SEQ_AT]
            && header[SEQ_AT..8] == expected.0.to_be_bytes()
            && header[8..FLAGS_AT] == model[8..FLAGS_AT]
            && header[FLAGS_AT] & !PSH == ACK
            && header[14..16] == model[14..16]
            && has_options(first_tcp, options)
            && (1..=self.room.saturating_sub(self.length)).contains(&payload.len());
        let pseudo_header = addresses + Sum::field(ip::TCP.into()) + Sum::field(tcp.len() as u32);
        let options_sum = match <&[u8; TIMESTAMP_LEN]>::try_from(options) {
            Ok(timestamp) => Sum::of(timestamp),
            Err(_) => Sum::of(options),
        };
        let headers =
            (!verified.transport).then_some(pseudo_header + Sum::of(header) + options_sum);
        if comes_next { self.append(sessions, payload, headers) } else { None }
    }

    #[inline(always)]
    fn append(
        &mut self,
        sessions: &mut impl Sessions,
        payload: &[u8],
        headers: Option<Sum>,
    ) -> Option<()> {
        let sum = match self.ahead {
            Some((tag, offset)) => {
                sessions.stream(tag).write_ahead(offset + self.length, payload)?
            }
            None if payload.is_empty() => Sum::default(),
            None => {
                let into = &mut self.buffer.bytes()[HEADROOM + self.length..][..payload.len()];
                Sum::copying(into, payload)
            }
        };
        headers.is_none_or(|headers| (headers + sum).is_valid()).then(|| {
            self.length += payload.len();
            self.count += 1;
        })
    }

    pub(super) fn payload_len(&self) -> usize {
        self.length
    }

    pub(super) fn segment<'a>(&'a mut self, header: &'a Header) -> Segment<'a> {
        let Self { length, count, .. } = *self;
        let buffer = self.ahead.is_none().then(|| &mut self.buffer.bytes()[..HEADROOM + length]);
        Segment { header, buffer, length, count }
    }
}

/// Whether the TCP header in `tcp` has these options. The usual lengths avoid a call to `memcmp`.
#[inline(always)]
fn has_options(tcp: &[u8], options: &[u8]) -> bool {
    let own = &tcp[MIN_HEADER..];
    match <&[u8; TIMESTAMP_LEN]>::try_from(options) {
        Ok(timestamp) => own.first_chunk() == Some(timestamp),
        Err(_) => options.is_empty() || own.starts_with(options),
    }
}
