//! Early demux: a segment of a flow that has a socket is looked up by its raw headers.
//!
//! The flow's addresses were checked when it began, so the IP layer need not parse or check them
//! again. Any packet with options, extension headers, fragments or faults takes the full path.

use super::Tcp;
use super::flows::{Flows, IPV4_SOURCE_AT, IPV6_SOURCE_AT, Ipv4Key, Ipv6Key};
use super::input::{Addresses, Inbound};
use super::segment::{ACK, FLAGS_AT, MIN_HEADER};
use crate::boundary::device::{Device, Verified};
use crate::boundary::sessions::Sessions;
use crate::counters::Counter;
use crate::net::ip::{self, Arrival, IPV4_HEADER, IPV6_HEADER};
use crate::net::{ETHERTYPE_IPV4, ETHERTYPE_IPV6, Io};
use crate::util::checksum::Sum;

impl Tcp {
    /// Handles `packet`, which a unicast frame has brought from a port, if it is such a segment.
    #[inline(always)]
    pub(crate) fn receive_early<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        (ethertype, packet): (u16, &[u8]),
        verified: Verified,
        arrival: Arrival,
    ) -> Option<Result<(), Counter>> {
        let (index, inbound) = match ethertype {
            ETHERTYPE_IPV4 => demux_ipv4(&mut self.tables.flows, packet, verified)?,
            ETHERTYPE_IPV6 => demux_ipv6(&mut self.tables.flows, packet)?,
            _ => return None,
        };
        self.receive_for_socket(io, sessions, index, &inbound, arrival, Addresses::Unchecked)
    }
}

#[inline(always)]
fn demux_ipv4<'a>(
    flows: &mut Flows,
    packet: &'a [u8],
    verified: Verified,
) -> Option<(u32, Inbound<'a>)> {
    let headers = packet.first_chunk::<{ IPV4_HEADER + MIN_HEADER }>()?;
    let (ip, tcp) = headers.split_at(IPV4_HEADER);
    let is_plain = (ip[0], ip[6] & 0x3f, ip[7], ip[9]) == (0x45, 0, 0, ip::TCP);
    if !is_plain || tcp[FLAGS_AT] & ACK == 0 || !(verified.ipv4_header || Sum::of(ip).is_valid()) {
        return None;
    }
    let index = flows.ipv4.socket(Ipv4Key::at(&headers[IPV4_SOURCE_AT..])?)?;
    let segment = packet.get(IPV4_HEADER..u16::from_be_bytes([ip[2], ip[3]]).into())?;
    let addresses = Sum::of(&ip[IPV4_SOURCE_AT..]);
    Some((index, Inbound { segment, addresses, hop_limit: ip[8], traffic_class: ip[1] }))
}

#[inline]
fn demux_ipv6<'a>(flows: &mut Flows, packet: &'a [u8]) -> Option<(u32, Inbound<'a>)> {
    let headers = packet.first_chunk::<{ IPV6_HEADER + MIN_HEADER }>()?;
    let (ip, tcp) = headers.split_at(IPV6_HEADER);
    if (ip[0] >> 4, ip[6]) != (6, ip::TCP) || tcp[FLAGS_AT] & ACK == 0 {
        return None;
    }
    let index = flows.ipv6.socket(Ipv6Key::at(&headers[IPV6_SOURCE_AT..])?)?;
    let segment = packet[IPV6_HEADER..].get(..u16::from_be_bytes([ip[4], ip[5]]).into())?;
    let (addresses, traffic_class) = (Sum::of(&ip[IPV6_SOURCE_AT..]), ip[0] << 4 | ip[1] >> 4);
    Some((index, Inbound { segment, addresses, hop_limit: ip[7], traffic_class }))
}
