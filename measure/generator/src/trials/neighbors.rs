//! As much of ARP (RFC 826) and neighbour discovery (RFC 4861) as lets a device and the generator
//! find each other.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastsock_protocols::host_config::Mac;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, EthernetFrame, EthernetProtocol,
    EthernetRepr, Icmpv6Packet, Icmpv6Repr, IpProtocol, Ipv6Packet, Ipv6Repr, NdiscNeighborFlags,
    NdiscRepr,
};

/// The most frames in the outbox, so that a flood of requests cannot take memory.
const MAX_WAITING: usize = 16;
const SHORTEST_FRAME: usize = 60;
/// RFC 4861 §7.1: any other value shows that a router passed the message on.
const HOP_LIMIT: u8 = 255;
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const SOLICITED_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);

#[derive(Debug)]
pub(super) struct Neighbors {
    mac: EthernetAddress,
    addresses: Vec<IpAddr>,
    /// The next hop that is being resolved. `found` gets its MAC address.
    wanted: Option<IpAddr>,
    pub found: Option<Mac>,
    /// Frames to send.
    pub outbox: Vec<Vec<u8>>,
}

impl Neighbors {
    pub(super) fn new(mac: Mac, addresses: Vec<IpAddr>) -> Self {
        Self { mac: EthernetAddress(mac), addresses, wanted: None, found: None, outbox: Vec::new() }
    }

    pub(super) fn listen_for(&mut self, address: IpAddr) {
        self.wanted = Some(address);
    }

    /// Asks who has `target`, which also tells it where `own` is.
    pub(super) fn ask(&mut self, own: IpAddr, target: IpAddr) {
        match (own, target) {
            (IpAddr::V4(own), IpAddr::V4(target)) => {
                self.send_arp(ArpOperation::Request, own, EthernetAddress::BROADCAST, target);
            }
            (IpAddr::V6(own), IpAddr::V6(target)) => {
                let group = SOLICITED_NODES | Ipv6Addr::from_bits(target.to_bits() & 0xff_ffff);
                let lladdr = Some(self.mac.into());
                let message = NdiscRepr::NeighborSolicit { target_addr: target, lladdr };
                self.send_ndisc(message, own, multicast_mac(group), group);
            }
            _ => {}
        }
    }

    /// Returns whether the frame was a request or an answer that concerns this port.
    pub(super) fn handle(&mut self, frame: &[u8]) -> bool {
        let Ok(frame) = EthernetFrame::new_checked(frame) else { return false };
        match frame.ethertype() {
            EthernetProtocol::Arp => self.handle_arp(frame.payload()),
            EthernetProtocol::Ipv6 => self.handle_ndisc(frame.src_addr(), frame.payload()),
            _ => None,
        }
        .is_some()
    }

    fn handle_arp(&mut self, packet: &[u8]) -> Option<()> {
        let ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr: mac,
            source_protocol_addr: sender,
            target_protocol_addr: target,
            ..
        } = ArpRepr::parse(&ArpPacket::new_checked(packet).ok()?).ok()?
        else {
            return None;
        };
        self.own(target.into())?;
        self.learn(sender.into(), mac);
        if operation == ArpOperation::Request {
            self.send_arp(ArpOperation::Reply, target, mac, sender);
        }
        Some(())
    }

    fn handle_ndisc(&mut self, mac: EthernetAddress, packet: &[u8]) -> Option<()> {
        let packet = Ipv6Packet::new_checked(packet).ok()?;
        (packet.next_header() == IpProtocol::Icmpv6 && packet.hop_limit() == HOP_LIMIT)
            .then_some(())?;
        let (sender, message) =
            (packet.src_addr(), Icmpv6Packet::new_checked(packet.payload()).ok()?);
        message.verify_checksum(&sender, &packet.dst_addr()).then_some(())?;
        match NdiscRepr::parse(&message).ok()? {
            NdiscRepr::NeighborAdvert { target_addr, .. } => {
                self.own(packet.dst_addr().into())?;
                self.learn(target_addr.into(), mac);
            }
            NdiscRepr::NeighborSolicit { target_addr, .. } => {
                self.own(target_addr.into())?;
                let (mut flags, mut to) = (NdiscNeighborFlags::OVERRIDE, ALL_NODES);
                if !sender.is_unspecified() {
                    (flags, to) = (flags | NdiscNeighborFlags::SOLICITED, sender);
                }
                let lladdr = Some(self.mac.into());
                let answer = NdiscRepr::NeighborAdvert { flags, target_addr, lladdr };
                self.send_ndisc(answer, target_addr, mac, to);
            }
            _ => return None,
        }
        Some(())
    }

    fn own(&self, address: IpAddr) -> Option<()> {
        self.addresses.contains(&address).then_some(())
    }

    fn learn(&mut self, address: IpAddr, mac: EthernetAddress) {
        if self.wanted == Some(address) && mac.is_unicast() {
            self.found = Some(mac.0);
        }
    }

    fn send_arp(
        &mut self,
        operation: ArpOperation,
        own: Ipv4Addr,
        mac: EthernetAddress,
        to: Ipv4Addr,
    ) {
        let message = ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr: self.mac,
            source_protocol_addr: own,
            target_hardware_addr: if mac.is_broadcast() { EthernetAddress::default() } else { mac },
            target_protocol_addr: to,
        };
        let mut packet = vec![0; message.buffer_len()];
        message.emit(&mut ArpPacket::new_unchecked(&mut packet));
        self.send(mac, EthernetProtocol::Arp, &packet);
    }

    fn send_ndisc(
        &mut self,
        message: NdiscRepr,
        own: Ipv6Addr,
        mac: EthernetAddress,
        to: Ipv6Addr,
    ) {
        let message = Icmpv6Repr::Ndisc(message);
        let header = Ipv6Repr {
            src_addr: own,
            dst_addr: to,
            next_header: IpProtocol::Icmpv6,
            payload_len: message.buffer_len(),
            hop_limit: HOP_LIMIT,
        };
        let mut packet = vec![0; header.buffer_len() + message.buffer_len()];
        header.emit(&mut Ipv6Packet::new_unchecked(&mut packet));
        let mut payload = Icmpv6Packet::new_unchecked(&mut packet[header.buffer_len()..]);
        message.emit(&own, &to, &mut payload, &ChecksumCapabilities::default());
        self.send(mac, EthernetProtocol::Ipv6, &packet);
    }

    fn send(&mut self, to: EthernetAddress, ethertype: EthernetProtocol, packet: &[u8]) {
        if self.outbox.len() < MAX_WAITING {
            let header = EthernetRepr { src_addr: self.mac, dst_addr: to, ethertype };
            let mut frame = vec![0; header.buffer_len()];
            header.emit(&mut EthernetFrame::new_unchecked(&mut frame));
            frame.extend(packet);
            frame.resize(frame.len().max(SHORTEST_FRAME), 0);
            self.outbox.push(frame);
        }
    }
}

/// RFC 2464 §7.
fn multicast_mac(group: Ipv6Addr) -> EthernetAddress {
    let [.., a, b, c, d] = group.octets();
    EthernetAddress([0x33, 0x33, a, b, c, d])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the request and its answer.
    fn exchange(near: &str, far: &str) -> [Vec<u8>; 2] {
        let [near, far]: [IpAddr; 2] = [near, far].map(|text| text.parse().unwrap());
        let mut asker = Neighbors::new([2, 0, 0, 0, 0, 1], vec![near]);
        let mut owner = Neighbors::new([2, 0, 0, 0, 0, 2], vec![far]);
        asker.listen_for(far);
        asker.ask(near, far);
        let request = asker.outbox.remove(0);
        assert!(!asker.handle(&request), "it answered for another's address");
        assert!(owner.handle(&request) && asker.handle(&owner.outbox[0]));
        assert_eq!(asker.found, Some([2, 0, 0, 0, 0, 2]));
        [request, owner.outbox.remove(0)]
    }

    #[test]
    fn two_ports_find_each_other_and_survive_damaged_messages() {
        let frames = [exchange("198.18.0.1", "198.18.0.2"), exchange("fd00:18::1", "fd00:18::2")];
        let addresses = ["198.18.0.2", "fd00:18::2"].map(|text| text.parse().unwrap());
        let mut port = Neighbors::new([2; 6], addresses.into());
        let mut random = fastrand::Rng::with_seed(1);
        for frame in frames.as_flattened().iter().cycle().take(40_000) {
            let mut frame = frame.clone();
            let index = random.usize(..frame.len());
            frame[index] = random.u8(..);
            frame.truncate(random.usize(..2 * frame.len()));
            port.handle(&frame);
        }
        assert_eq!(port.outbox.len(), MAX_WAITING);
    }
}
