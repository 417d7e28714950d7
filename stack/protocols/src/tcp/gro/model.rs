//! The headers of a batch's first frame, as the model for those that follow. A later frame's are
//! compared and not parsed, since equal bytes would pass the same checks.

use crate::boundary::device::Verified;
use crate::net::ETHERNET_HEADER;
use crate::net::ip::{self, IPV4_HEADER, IPV6_HEADER};
use crate::tcp::segment::{CHECKSUM_AT, FLAGS_AT, PSH, SEQ_AT, Seq};
use crate::util::checksum::Sum;

/// The bytes of a frame that are compared. They hold the headers of IPv6 and TCP with timestamps.
/// A shorter frame is not worth joining.
const COMPARED: usize = 96;
/// Offsets from the start of the frame.
const IPV4_LENGTH: usize = ETHERNET_HEADER + 2;
const IPV4_CHECKSUM: usize = ETHERNET_HEADER + 10;
const IPV4_SOURCE: usize = ETHERNET_HEADER + 12;
const IPV6_LENGTH: usize = ETHERNET_HEADER + 4;
const IPV6_SOURCE: usize = ETHERNET_HEADER + 8;
const IPV4_END: usize = ETHERNET_HEADER + IPV4_HEADER;
const IPV6_END: usize = ETHERNET_HEADER + IPV6_HEADER;

pub(super) struct Model {
    /// The bits that must be the same in every frame, and their values.
    mask: [u8; COMPARED],
    fixed: [u8; COMPARED],
    /// The sum of the fixed part of the IPv4 header, or `None` for IPv6.
    ipv4_sum: Option<Sum>,
    /// The sum of the fixed parts of the pseudo-header and the TCP header.
    tcp_sum: Sum,
    payload_at: usize,
}

impl Model {
    /// `None` if the frame has IP options, extension headers or long TCP options, or is a fragment.
    #[inline(always)]
    pub(super) fn new(first: &[u8]) -> Option<Self> {
        let (first, mut mask) = (first.first_chunk::<COMPARED>()?, [0xff; COMPARED]);
        let ip = &first[ETHERNET_HEADER..];
        let (source_at, tcp_at) = if (ip[0], ip[6] & 0x3f, ip[7], ip[9]) == (0x45, 0, 0, ip::TCP) {
            // The length, the identification and the checksum.
            mask[IPV4_LENGTH..][..4].fill(0);
            mask[IPV4_CHECKSUM..][..2].fill(0);
            (IPV4_SOURCE, IPV4_END)
        } else if (ip[0] >> 4, ip[6]) == (6, ip::TCP) {
            mask[IPV6_LENGTH..][..2].fill(0);
            (IPV6_SOURCE, IPV6_END)
        } else {
            return None;
        };
        let payload_at = tcp_at + usize::from(first[tcp_at + 12] >> 4) * 4;
        mask.get_mut(payload_at..)?.fill(0);
        mask[tcp_at + SEQ_AT..][..4].fill(0);
        mask[tcp_at + CHECKSUM_AT..][..2].fill(0);
        mask[tcp_at + FLAGS_AT] = !PSH;
        let fixed: [u8; COMPARED] = std::array::from_fn(|at| first[at] & mask[at]);
        let ipv4_sum = (tcp_at == IPV4_END).then(|| Sum::of(&fixed[ETHERNET_HEADER..IPV4_END]));
        let tcp_sum = Sum::of(&fixed[source_at..]) + Sum::field(ip::TCP.into());
        Some(Self { mask, fixed, ipv4_sum, tcp_sum, payload_at })
    }

    /// If `frame` is like the model and begins at `seq`, returns its payload and the sum of the rest
    /// that its TCP checksum covers.
    #[inline(always)]
    pub(super) fn match_frame<'a>(
        &self,
        frame: &'a [u8],
        verified: Verified,
        seq: Seq,
    ) -> Option<(&'a [u8], Sum)> {
        let head = frame.first_chunk::<COMPARED>()?;
        let differences = (0..COMPARED).map(|at| head[at] & self.mask[at] ^ self.fixed[at]);
        (differences.fold(0, |all, bits| all | bits) == 0).then_some(())?;
        let field = |at: usize| u32::from(u16::from_be_bytes([head[at], head[at + 1]]));
        let (tcp_at, end) = match self.ipv4_sum {
            Some(fixed) => {
                let length = field(IPV4_LENGTH);
                let own = Sum::field(length + field(IPV4_LENGTH + 2) + field(IPV4_CHECKSUM));
                (verified.ipv4_header || (fixed + own).is_valid()).then_some(())?;
                (IPV4_END, ETHERNET_HEADER + length as usize)
            }
            None => (IPV6_END, IPV6_END + field(IPV6_LENGTH) as usize),
        };
        let tcp = &head[tcp_at..];
        (tcp[SEQ_AT..][..4] == seq.0.to_be_bytes()).then_some(())?;
        let payload = frame.get(self.payload_at..end).filter(|payload| !payload.is_empty())?;
        let own =
            (end - tcp_at) as u32 + u32::from(tcp[FLAGS_AT] & PSH) + field(tcp_at + CHECKSUM_AT);
        Some((payload, self.tcp_sum + Sum::field(own) + Sum::field(seq.0)))
    }
}
