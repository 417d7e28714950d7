//! Reading IPv4 and IPv6 headers.

use std::net::IpAddr;

use smoltcp::wire::{Ipv4Packet, Ipv6Packet};

use crate::util::checksum::Sum;

pub(crate) const ICMP: u8 = 1;
pub(crate) const IGMP: u8 = 2;
pub(crate) const TCP: u8 = 6;
pub(crate) const UDP: u8 = 17;
pub(crate) const FRAGMENT: u8 = 44;
pub(crate) const ICMPV6: u8 = 58;
pub(crate) const NO_NEXT_HEADER: u8 = 59;
pub(crate) const SCTP: u8 = 132;
pub(crate) const HOP_BY_HOP: u8 = 0;
pub(crate) const ROUTING: u8 = 43;
pub(crate) const DESTINATION_OPTIONS: u8 = 60;

pub(crate) const IPV4_HEADER: usize = 20;
pub(crate) const IPV6_HEADER: usize = 40;

/// The length of the IP header that we send for this address's family.
pub(crate) fn header_len(address: IpAddr) -> usize {
    if address.is_ipv4() { IPV4_HEADER } else { IPV6_HEADER }
}

/// An address of either version as an integer.
#[inline]
pub(crate) fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Packet<'a> {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub fragment: Option<Fragment>,
    pub payload: &'a [u8],
    /// The packet from its first byte, for an ICMP error to quote.
    pub original: &'a [u8],
    /// Whether the packet is shorter than its header says, as it may be when an ICMP error quotes
    /// it.
    pub truncated: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fragment {
    pub id: u32,
    pub offset: usize,
    pub more: bool,
}

/// How a packet came in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    /// The port that the packet arrived on. `None` is loopback.
    pub port: Option<u16>,
    /// Whether the port has verified the TCP or UDP checksum.
    pub verified: bool,
    /// Whether the packet was an IP or Ethernet multicast or broadcast, which must cause no ICMP
    /// error (RFC 1122 §3.2.2).
    pub to_group: bool,
    /// The number of times that the packet has been handed from one lcore to another.
    pub hops: u8,
}

impl<'a> Packet<'a> {
    #[inline(always)]
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<Self> {
        match bytes.first()? >> 4 {
            4 => Self::parse_v4(bytes),
            6 => Self::parse_v6(bytes),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn header(&self) -> &'a [u8] {
        &self.original[..self.original.len() - self.payload.len()]
    }

    /// The sum of the pseudo-header, for a transport packet of this length.
    #[inline]
    pub(crate) fn pseudo_header(&self, length: usize) -> Sum {
        Sum::pseudo_header(self.source, self.destination, self.protocol) + Sum::field(length as u32)
    }

    #[inline]
    fn parse_v4(bytes: &'a [u8]) -> Option<Self> {
        let header = Ipv4Packet::new_unchecked(bytes.get(..IPV4_HEADER)?);
        let (start, end) = (usize::from(header.header_len()), usize::from(header.total_len()));
        let original = &bytes[..end.min(bytes.len())];
        let (offset, more) = (header.frag_offset().into(), header.more_frags());
        let fragment = Fragment { id: header.ident().into(), offset, more };
        Some(Self {
            source: header.src_addr().into(),
            destination: header.dst_addr().into(),
            protocol: bytes[9],
            hop_limit: header.hop_limit(),
            traffic_class: bytes[1],
            fragment: (more || offset > 0).then_some(fragment),
            payload: original.get(start..).filter(|_| start >= IPV4_HEADER)?,
            original,
            truncated: original.len() < end,
        })
    }

    fn parse_v6(bytes: &'a [u8]) -> Option<Self> {
        let header = Ipv6Packet::new_unchecked(bytes.get(..IPV6_HEADER)?);
        let original = &bytes[..header.total_len().min(bytes.len())];
        let packet = Self {
            source: header.src_addr().into(),
            destination: header.dst_addr().into(),
            protocol: bytes[6],
            hop_limit: header.hop_limit(),
            traffic_class: header.traffic_class(),
            fragment: None,
            payload: &original[IPV6_HEADER..],
            original,
            truncated: original.len() < header.total_len(),
        };
        packet.skip_extensions()
    }

    /// Steps over IPv6 extension headers, up to the transport or a fragment's data (RFC 8200 §4).
    pub(crate) fn skip_extensions(mut self) -> Option<Self> {
        while self.source.is_ipv6()
            && self.fragment.is_none()
            && matches!(self.protocol, HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION_OPTIONS)
        {
            let &[next, units, high, low, a, b, c, d] = self.payload.first_chunk()?;
            let length = if self.protocol == FRAGMENT { 8 } else { 8 + usize::from(units) * 8 };
            let (extension, rest) = self.payload.split_at_checked(length)?;
            match self.protocol {
                FRAGMENT => {
                    let (id, field) = (u32::from_be_bytes([a, b, c, d]), [high, low & !7]);
                    let (offset, more) = (u16::from_be_bytes(field).into(), low & 1 != 0);
                    self.fragment = (more || offset > 0).then_some(Fragment { id, offset, more });
                }
                // With Segments Left above 0 the packet is for another node, and we do no source
                // routing.
                ROUTING if low != 0 => return None,
                ROUTING => {}
                _ => skip_options(&extension[2..])?,
            }
            (self.protocol, self.payload) = (next, rest);
        }
        Some(self)
    }
}

/// Skips the options of an extension header. Returns `None` if one is truncated or may not be
/// ignored (RFC 8200 §4.2).
fn skip_options(mut options: &[u8]) -> Option<()> {
    loop {
        options = match options {
            [] => return Some(()),
            [0, rest @ ..] => rest,
            [1..0x40, length, rest @ ..] => rest.get(usize::from(*length)..)?,
            _ => return None,
        };
    }
}
