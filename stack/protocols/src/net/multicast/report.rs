//! Building the frames of IGMP and MLD reports (RFC 3376 §4.2, RFC 3810 §5.2).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::query::Version;
use crate::boundary::device::Device;
use crate::net::output::write_ethernet;
use crate::net::routes::unspecified;
use crate::net::{ETHERNET_HEADER, ETHERTYPE_IPV4, ETHERTYPE_IPV6, Io, ip};
use crate::util::checksum::Sum;

/// The most that IPv6's header, the Router Alert option and a report's own header take.
const OVERHEAD: usize = ip::IPV6_HEADER + 8 + 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RecordKind {
    IsInclude = 1,
    IsExclude,
    ToInclude,
    ToExclude,
    Allow,
    Block,
}

pub(super) struct Record {
    pub kind: RecordKind,
    pub group: IpAddr,
    pub sources: Vec<IpAddr>,
}

/// An IGMP or MLD message with zeros for its checksum, and its destination.
type Message = (IpAddr, Vec<u8>);

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// The link's well-known group that ends in `number`: 2 for all routers, 0x16 for those that take
/// current reports.
fn routers(like: IpAddr, number: u8) -> IpAddr {
    match like {
        IpAddr::V4(_) => Ipv4Addr::new(224, 0, 0, number).into(),
        IpAddr::V6(_) => Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, number.into()).into(),
    }
}

impl Record {
    /// The older versions know no sources, and IGMPv1 has no message for leaving.
    fn older_message(&self, version: Version) -> Option<Message> {
        let has_left = self.kind == RecordKind::ToInclude && self.sources.is_empty();
        let head: &[u8] = match (self.group.is_ipv4(), version, has_left) {
            (true, Version::Oldest, true) => return None,
            (true, Version::Oldest, false) => &[0x12, 0, 0, 0],
            (true, _, false) => &[0x16, 0, 0, 0],
            (true, _, true) => &[0x17, 0, 0, 0],
            (false, _, false) => &[131, 0, 0, 0, 0, 0, 0, 0],
            (false, _, true) => &[132, 0, 0, 0, 0, 0, 0, 0],
        };
        let destination = if has_left { routers(self.group, 2) } else { self.group };
        Some((destination, [head, &octets(self.group)].concat()))
    }

    /// The record in pieces of at most `room` bytes. A list of excluded sources cannot be split, so it
    /// is cut short (RFC 3376 §4.2.16).
    fn encode(&self, room: usize) -> impl Iterator<Item = Vec<u8>> {
        let group = octets(self.group);
        let most = (room.saturating_sub(4) / group.len()).saturating_sub(1).max(1);
        let is_exclusion = matches!(self.kind, RecordKind::IsExclude | RecordKind::ToExclude);
        let lists = self.sources.chunks(most).chain(self.sources.is_empty().then_some(&[][..]));
        lists.take(if is_exclusion { 1 } else { usize::MAX }).map(move |sources| {
            let head = [[self.kind as u8, 0], (sources.len() as u16).to_be_bytes()].concat();
            let sources = sources.iter().flat_map(|&source| octets(source));
            head.into_iter().chain(group.iter().copied()).chain(sources).collect()
        })
    }
}

/// Packs the records into as few reports as `room` bytes for each allow.
fn current_messages(records: &[Record], room: usize) -> Vec<Message> {
    let mut messages: Vec<Message> = Vec::new();
    for (group, piece) in
        records.iter().flat_map(|it| it.encode(room).map(|piece| (it.group, piece)))
    {
        if messages.last().is_none_or(|(_, bytes)| bytes.len() - 8 + piece.len() > room) {
            let kind = if group.is_ipv4() { 0x22 } else { 143 };
            messages.push((routers(group, 0x16), vec![kind, 0, 0, 0, 0, 0, 0, 0]));
        }
        if let Some((_, bytes)) = messages.last_mut() {
            let count = u16::from_be_bytes([bytes[6], bytes[7]]) + 1;
            bytes[6..8].copy_from_slice(&count.to_be_bytes());
            bytes.extend(piece);
        }
    }
    messages
}

/// The packet for a message. It has a hop limit of 1 and the Router Alert option.
fn packet(source: IpAddr, (destination, mut message): Message) -> Vec<u8> {
    let addresses = [octets(source), octets(destination)].concat();
    if source.is_ipv4() {
        let checksum = Sum::of(&message).checksum();
        message[2..4].copy_from_slice(&checksum);
        let [high, low] = (24 + message.len() as u16).to_be_bytes();
        let fixed = [0x46, 0xc0, high, low, 0, 0, 0x40, 0, 1, ip::IGMP, 0, 0];
        let mut header = [&fixed[..], &addresses, &[0x94, 4, 0, 0]].concat();
        let checksum = Sum::of(&header).checksum();
        header[10..12].copy_from_slice(&checksum);
        return [header, message].concat();
    }
    let pseudo_header = Sum::pseudo_header(source, destination, ip::ICMPV6);
    let checksum =
        (pseudo_header + Sum::field(message.len() as u32) + Sum::of(&message)).checksum();
    message[2..4].copy_from_slice(&checksum);
    let [high, low] = (8 + message.len() as u16).to_be_bytes();
    let fixed = [0x60, 0, 0, 0, high, low, ip::HOP_BY_HOP, 1];
    [&fixed[..], &addresses, &[ip::ICMPV6, 0, 5, 2, 0, 0, 1, 0], &message].concat()
}

impl<D: Device> Io<'_, D> {
    pub(super) fn report_frames(
        &self,
        port: u16,
        version: Version,
        records: &[Record],
    ) -> Vec<Vec<u8>> {
        let room = usize::from(self.net.ports[usize::from(port)].mtu).saturating_sub(OVERHEAD);
        let messages = match version {
            Version::Current => current_messages(records, room),
            _ => records.iter().filter_map(|record| record.older_message(version)).collect(),
        };
        let frame = |message: Message| {
            // MLD needs a link-local source, which a destination of the link's scope selects.
            let own = self.net.routes.source_for(port, routers(message.0, 2));
            let (source, mut frame) =
                (own.unwrap_or(unspecified(message.0)), vec![0; ETHERNET_HEADER]);
            let ethertype = if source.is_ipv4() { ETHERTYPE_IPV4 } else { ETHERTYPE_IPV6 };
            write_ethernet(&mut frame, &self.egress(port, self.group_mac(message.0)?), ethertype);
            frame.extend(packet(source, message));
            Some(frame)
        };
        messages.into_iter().filter_map(frame).collect()
    }
}
