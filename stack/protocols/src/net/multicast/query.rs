//! Reading IGMP and MLD queries (RFC 3376 §4.1 and §7.1, RFC 3810 §5.1 and §8.1).

use std::net::IpAddr;
use std::time::Duration;

use crate::net::ip::Packet;
use crate::route::addresses::is_link_local;
use crate::util::checksum::Sum;

const IGMP_QUERY: u8 = 0x11;
const MLD_QUERY: u8 = 130;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    /// IGMPv1.
    Oldest,
    /// IGMPv2 or MLDv1.
    Older,
    /// IGMPv3 or MLDv2.
    Current,
}

pub(super) struct Query {
    pub version: Version,
    /// `None` in a general query.
    pub group: Option<IpAddr>,
    pub max_delay: Duration,
}

/// Whether an IGMP or ICMPv6 packet is a query.
pub(crate) fn is_query(packet: &Packet) -> bool {
    packet.payload.first() == Some(if packet.source.is_ipv4() { &IGMP_QUERY } else { &MLD_QUERY })
}

impl Query {
    pub(super) fn parse(packet: &Packet) -> Option<Self> {
        let (bytes, sum) = (packet.payload, Sum::of(packet.payload));
        let (version, group, delay_ms): (_, IpAddr, _) = if packet.source.is_ipv4() {
            let &[_, code, _, _, group @ ..] =
                bytes.first_chunk::<8>().filter(|_| sum.is_valid())?;
            let (version, tenths) = match bytes.len() {
                8 if code == 0 => (Version::Oldest, 100),
                8 => (Version::Older, code.into()),
                12.. => (Version::Current, decode(code.into(), 4)),
                _ => return None,
            };
            (version, group.into(), tenths * 100)
        } else {
            let is_intact = (packet.pseudo_header(bytes.len()) + sum).is_valid();
            let is_from_link = is_link_local(packet.source) && packet.hop_limit == 1;
            let &[_, _, _, _, high, low, _, _, group @ ..] =
                bytes.first_chunk::<24>().filter(|_| is_intact && is_from_link)?;
            let code = u16::from_be_bytes([high, low]).into();
            match bytes.len() {
                24 => (Version::Older, group.into(), code),
                28.. => (Version::Current, group.into(), decode(code, 12)),
                _ => return None,
            }
        };
        let group =
            Some(group).filter(|group| !group.is_unspecified() && version != Version::Oldest);
        Some(Self { version, group, max_delay: Duration::from_millis(delay_ms) })
    }
}

/// A Max Resp Code. If its top bit is set, it has a 3-bit exponent and then a mantissa of `bits` bits.
fn decode(code: u64, bits: u32) -> u64 {
    match code >> (bits + 3) {
        0 => code,
        _ => (code & ((1 << bits) - 1) | 1 << bits) << ((code >> bits & 7) + 3),
    }
}
