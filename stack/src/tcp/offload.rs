//! Receive offload in software: segments of one flow that follow each other in a burst are joined,
//! in the pass that verifies their checksums, and reach the engine as one.

use super::copy_buffer::CopyBuffer;
use super::engine::{HEADROOM, Segment};
use super::segment::{ACK, FLAGS_AT, Header, MIN_HEADER, PSH, SEQ_AT};
use crate::checksum::Sum;
use crate::net::ETHERNET_HEADER;
use crate::net::ip::{self, IPV4_HEADER, IPV6_HEADER};
use crate::wire::Verified;

/// The most that an engine can put in one IPv4 packet.
pub const MAX_PAYLOAD: usize = 65535 - 40;

/// Segments that are joined so far.
pub struct Run {
    pub socket: u32,
    pub header: Header,
}

pub struct Stage {
    pub run: Option<Run>,
    buffer: CopyBuffer,
    length: usize,
    count: u32,
}

/// Whether the segment carries data and nothing else.
pub fn is_plain(header: &Header, payload: &[u8]) -> bool {
    header.flags & !PSH == ACK && !payload.is_empty()
}

/// The sum of the addresses, and what follows the IP header in each frame.
type Transports<'a> = (Sum, &'a [u8], &'a [u8]);

/// Whether both frames are whole TCP packets whose headers differ only in length, identification
/// and checksum.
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
    let is_sound = is_same && is_plain && (verified.ipv4_header || Sum::of(ip).is_valid());
    is_sound.then(|| (Sum::of(&ip[12..]), first_tcp, tcp))
}

/// The same for IPv6, where only the length may differ.
#[inline]
fn same_ipv6<'a>(first: &'a [u8], frame: &'a [u8]) -> Option<Transports<'a>> {
    const END: usize = ETHERNET_HEADER + IPV6_HEADER;
    let ((model, first_tcp), head) =
        (first.split_first_chunk::<END>()?, frame.first_chunk::<END>()?);
    let ip = &head[ETHERNET_HEADER..];
    let is_sound = head[..18] == model[..18] && head[20..] == model[20..] && ip[6] == ip::TCP;
    let tcp = frame.get(END..END + usize::from(u16::from_be_bytes([ip[4], ip[5]])))?;
    is_sound.then(|| (Sum::of(&ip[8..]), first_tcp, tcp))
}

impl Stage {
    pub fn new() -> Self {
        Self { run: None, buffer: CopyBuffer::new(HEADROOM, MAX_PAYLOAD), length: 0, count: 0 }
    }

    /// Adds the frame to the run that the frame `first` began, if it is sound and comes next.
    /// Equal bytes pass the same checks, so its headers are compared and not parsed.
    #[inline]
    pub fn join(&mut self, first: &[u8], frame: &[u8], verified: Verified) -> Option<()> {
        let expected = self.run.as_ref()?.header.seq + self.length;
        let (addresses, first_tcp, tcp) = match first.get(ETHERNET_HEADER)? >> 4 {
            4 => same_ipv4(first, frame, verified)?,
            _ => same_ipv6(first, frame)?,
        };
        let (model, header) =
            (first_tcp.first_chunk::<MIN_HEADER>()?, tcp.first_chunk::<MIN_HEADER>()?);
        let length = usize::from(header[12] >> 4) * 4;
        let (options, payload) = (tcp.get(MIN_HEADER..length)?, &tcp[length..]);
        // All but the sequence number, PSH and the checksum.
        let comes_next = header[..SEQ_AT] == model[..SEQ_AT]
            && header[SEQ_AT..8] == expected.0.to_be_bytes()
            && header[8..FLAGS_AT] == model[8..FLAGS_AT]
            && header[FLAGS_AT] & !PSH == ACK
            && header[14..16] == model[14..16]
            && (options.is_empty() || first_tcp.get(MIN_HEADER..length) == Some(options))
            && (1..=MAX_PAYLOAD - self.length).contains(&payload.len());
        let pseudo_header = addresses + Sum::field(ip::TCP.into()) + Sum::field(tcp.len() as u32);
        let headers = || pseudo_header + Sum::of(header) + Sum::of(options);
        (comes_next && self.append(payload, (!verified.transport).then(headers))).then_some(())
    }

    pub fn clear(&mut self) {
        (self.length, self.count) = (0, 0);
    }

    /// Adds the payload, unless the checksum is wrong. `headers` is the sum of all else that it
    /// covers, or `None` if the port has verified it.
    #[inline]
    pub fn append(&mut self, payload: &[u8], headers: Option<Sum>) -> bool {
        let into = &mut self.buffer.bytes()[HEADROOM + self.length..][..payload.len()];
        match headers {
            Some(headers) if !(headers + Sum::copying(into, payload)).is_valid() => return false,
            Some(_) => {}
            None => into.copy_from_slice(payload),
        }
        self.length += payload.len();
        self.count += 1;
        true
    }

    pub fn payload_len(&self) -> usize {
        self.length
    }

    pub fn segment<'a>(&'a mut self, header: &'a Header) -> Segment<'a> {
        Segment {
            header,
            buffer: &mut self.buffer.bytes()[..HEADROOM + self.length],
            count: self.count,
        }
    }
}
