//! Parses a packet as a router does: options and extension headers that are meant for the
//! destination are no reason to reject it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::ip::{self, IPV4_HEADER, IPV6_HEADER};

const AUTHENTICATION: u8 = 51;
const DCCP: u8 = 33;
const UDP_LITE: u8 = 136;
/// The IPv6 extension headers that a [`Transit`] steps over.
pub(crate) const EXTENSIONS: [u8; 5] =
    [ip::HOP_BY_HOP, ip::ROUTING, ip::FRAGMENT, AUTHENTICATION, ip::DESTINATION_OPTIONS];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Transit<'a> {
    pub source: IpAddr,
    pub destination: IpAddr,
    /// The protocol number of the first header that is not an extension header.
    pub protocol: u8,
    pub is_fragment: bool,
    /// The bytes from the transport header on. `None` in a non-first fragment.
    pub transport: Option<&'a [u8]>,
}

impl<'a> Transit<'a> {
    /// Returns `None` if the IP headers are truncated. The payload may be truncated.
    #[inline(always)]
    pub(crate) fn parse(packet: &'a [u8]) -> Option<Self> {
        match packet.first()? >> 4 {
            4 => Self::parse_v4(packet),
            6 => Self::parse_v6(packet),
            _ => None,
        }
    }

    #[inline(always)]
    pub(crate) fn parse_v4(packet: &'a [u8]) -> Option<Self> {
        let header = packet.first_chunk::<IPV4_HEADER>()?;
        let field = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
        let address =
            |at| Ipv4Addr::from_bits(u32::from(field(at)) << 16 | u32::from(field(at + 2)));
        let (start, end) = (usize::from(header[0] & 0xf) * 4, usize::from(field(2)));
        let payload = packet.get(start..end.min(packet.len())).filter(|_| start >= IPV4_HEADER)?;
        Some(Self {
            source: address(12).into(),
            destination: address(16).into(),
            protocol: header[9],
            is_fragment: field(6) & 0x3fff != 0,
            transport: (field(6) & 0x1fff == 0).then_some(payload),
        })
    }

    #[inline]
    pub(crate) fn parse_v6(packet: &'a [u8]) -> Option<Self> {
        Self::walk_v6(packet, |_| ())
    }

    /// Parses an IPv6 packet, and calls `visit` with the number of each extension header that it
    /// skips.
    #[inline]
    pub(crate) fn walk_v6(packet: &'a [u8], mut visit: impl FnMut(u8)) -> Option<Self> {
        let (header, rest) = packet.split_first_chunk::<IPV6_HEADER>()?;
        let address = |at: usize| header[at..].first_chunk::<16>().map(|it| Ipv6Addr::from(*it));
        let length = usize::from(u16::from_be_bytes([header[4], header[5]]));
        let (mut protocol, mut is_fragment) = (header[6], false);
        let mut transport = Some(&rest[..length.min(rest.len())]);
        while let Some(bytes) = transport {
            let length = match protocol {
                ip::HOP_BY_HOP | ip::ROUTING | ip::DESTINATION_OPTIONS => {
                    8 + usize::from(*bytes.get(1)?) * 8
                }
                AUTHENTICATION => 8 + usize::from(*bytes.get(1)?) * 4,
                ip::FRAGMENT => 8,
                _ => break,
            };
            let (extension, rest) = bytes.split_at_checked(length)?;
            let is_later = protocol == ip::FRAGMENT && [extension[2], extension[3] & !7] != [0, 0];
            is_fragment |= protocol == ip::FRAGMENT;
            visit(protocol);
            (protocol, transport) = (extension[0], (!is_later).then_some(rest));
        }
        let (source, destination) = (address(8)?.into(), address(24)?.into());
        Some(Self { source, destination, protocol, is_fragment, transport })
    }

    /// Whether the packet should contain ports: its protocol has them, and it is no later fragment.
    #[inline(always)]
    pub(crate) fn has_ports(&self) -> bool {
        protocol_has_ports(self.protocol) && self.transport.is_some()
    }

    /// The source and destination ports.
    #[inline(always)]
    pub(crate) fn ports(&self) -> Option<[u16; 2]> {
        let &[a, b, c, d] = self.transport.filter(|_| self.has_ports())?.first_chunk()?;
        Some([u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d])])
    }

    /// The type of an ICMP message of the packet's own IP version.
    pub(crate) fn icmp_type(&self) -> Option<u8> {
        let icmp = if self.source.is_ipv4() { ip::ICMP } else { ip::ICMPV6 };
        self.transport.filter(|_| self.protocol == icmp)?.first().copied()
    }
}

#[inline(always)]
pub(crate) fn protocol_has_ports(protocol: u8) -> bool {
    // A table is used because a branch on the protocol would mispredict on mixed traffic.
    const HAS_PORTS: [bool; 256] = {
        let (mut table, mut protocol) = ([false; 256], 0);
        while protocol < 256 {
            table[protocol] =
                matches!(protocol as u8, ip::TCP | ip::UDP | DCCP | ip::SCTP | UDP_LITE);
            protocol += 1;
        }
        table
    };
    HAS_PORTS[usize::from(protocol)]
}
