//! IPv6 neighbour solicitations and advertisements (RFC 4861 §7).

use std::net::{IpAddr, Ipv6Addr};

use super::ip::{self, Packet};
use super::output::{IpHeader, IpHeaderFields};
use super::{CacheUpdate, Io};
use crate::boundary::device::Device;
use crate::counters::Counter;
use crate::host_config::Mac;
use crate::route::addresses::{ALL_NODES, solicited_node};

pub(crate) const SOLICITATION: u8 = 135;
pub(crate) const ADVERTISEMENT: u8 = 136;
const SOURCE_MAC_OPTION: u8 = 1;
const TARGET_MAC_OPTION: u8 = 2;
const ROUTER: u8 = 0x80;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;
/// The hop limit of every message. It proves that no router has forwarded the message.
const HOP_LIMIT: u8 = 255;

#[derive(Clone, Copy, Debug)]
pub struct Advertisement {
    pub(super) target: Ipv6Addr,
    /// The answer to a unicast solicitation may omit it (§7.2.4).
    pub(super) mac: Option<Mac>,
    pub(super) is_solicited: bool,
    pub(super) overrides: bool,
}

impl<D: Device> Io<'_, D> {
    pub(super) fn receive_ndp(&mut self, port: u16, packet: &Packet) -> Result<(), Counter> {
        let (kind, target, mac) = parse(packet).ok_or(Counter::IcmpMalformed)?;
        if kind == ADVERTISEMENT {
            let [is_solicited, overrides] =
                [SOLICITED, OVERRIDE].map(|it| packet.payload[4] & it != 0);
            // §7.1.2: an answer is never multicast.
            if is_solicited && packet.destination.is_multicast() {
                return Err(Counter::IcmpMalformed);
            }
            let advertisement = Advertisement { target, mac, is_solicited, overrides };
            self.net.publish(CacheUpdate::Advertisement { port, advertisement });
            self.apply_advertisement(port, advertisement);
            return self.net.copy_to_kernel(port);
        } else if !self.net.routes.is_on_port(target.into(), port) {
            return Err(Counter::IcmpIgnored);
        } else if packet.source.is_unspecified() {
            // §7.2.4: another node is doing duplicate address detection for our address.
            self.advertise(port, target);
        } else {
            mac.inspect(|mac| self.learn(port, packet.source, *mac, true));
            self.send_ndp(port, target, packet.source, ADVERTISEMENT, SOLICITED | OVERRIDE, target);
        }
        Ok(())
    }

    /// Sends an unsolicited advertisement of our address to all nodes on the link.
    pub(crate) fn advertise(&mut self, port: u16, own: Ipv6Addr) {
        self.send_ndp(port, own, ALL_NODES.into(), ADVERTISEMENT, OVERRIDE, own);
    }

    pub(super) fn solicit(&mut self, port: u16, source: Ipv6Addr, target: Ipv6Addr, unicast: bool) {
        let destination = if unicast { target } else { solicited_node(target) };
        self.send_ndp(port, source, destination.into(), SOLICITATION, 0, target);
    }

    fn send_ndp(
        &mut self,
        port: u16,
        source: Ipv6Addr,
        destination: IpAddr,
        kind: u8,
        flags: u8,
        target: Ipv6Addr,
    ) {
        let mut body = [0; 24];
        body[..16].copy_from_slice(&target.octets());
        (body[16], body[17]) = (mac_option(kind), 1);
        body[18..].copy_from_slice(&self.net.ports[usize::from(port)].mac);
        let is_router = kind == ADVERTISEMENT && self.net.ports[usize::from(port)].forwarding;
        let flags = if is_router { flags | ROUTER } else { flags };
        let marks = IpHeaderFields { hop_limit: HOP_LIMIT, traffic_class: 0 };
        let ip = IpHeader { source: source.into(), destination, protocol: ip::ICMPV6, marks };
        let path = self.net.routes.link_path(port, ip.source, destination);
        self.send_datagram(&path, ip, [kind, 0, 0, 0, flags, 0, 0, 0], &body);
    }
}

fn mac_option(kind: u8) -> u8 {
    if kind == SOLICITATION { SOURCE_MAC_OPTION } else { TARGET_MAC_OPTION }
}

/// The message's type, its target and the sender's Ethernet address, if it is valid (§7.1).
fn parse(packet: &Packet) -> Option<(u8, Ipv6Addr, Option<Mac>)> {
    let (&[kind, code, ..], rest) = packet.payload.split_first_chunk::<8>()?;
    let (target, mut options) = rest.split_first_chunk::<16>()?;
    let mut mac = None;
    while let [option, units, ..] = *options {
        let (whole, rest) = options.split_at_checked(usize::from(units) * 8)?;
        let value = whole.get(2..)?;
        if option == mac_option(kind) {
            mac = Some(value.try_into().ok()?);
        }
        options = rest;
    }
    (code == 0 && packet.hop_limit == HOP_LIMIT).then_some((kind, (*target).into(), mac))
}
