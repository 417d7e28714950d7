//! ARP (RFC 826).

use std::net::Ipv4Addr;

use smoltcp::wire::{ArpOperation, ArpPacket, ArpRepr, EthernetAddress};

use super::output::write_ethernet;
use super::{ETHERNET_HEADER, ETHERTYPE_ARP, Io};
use crate::boundary::device::Device;
use crate::counters::Counter;
use crate::host_config::Mac;

const ARP_PACKET: usize = 28;

impl<D: Device> Io<'_, D> {
    pub(crate) fn receive_arp(&mut self, port: u16, bytes: &[u8]) -> Result<(), Counter> {
        let Ok(ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr: EthernetAddress(mac),
            source_protocol_addr: sender,
            target_protocol_addr: target,
            ..
        }) = ArpPacket::new_checked(bytes).and_then(|packet| ArpRepr::parse(&packet))
        else {
            return Err(Counter::ArpMalformed);
        };
        let is_request_for_us = operation == ArpOperation::Request
            && self.net.routes.port_of(target.into()) == Some(port);
        if is_request_for_us {
            self.send_arp(port, ArpOperation::Reply, target, sender, Some(mac));
        }
        self.learn(port, sender.into(), mac, is_request_for_us);
        if is_request_for_us { Ok(()) } else { self.net.copy_to_kernel(port) }
    }

    pub(crate) fn send_arp_request(&mut self, port: u16, source: Ipv4Addr, target: Ipv4Addr) {
        self.send_arp(port, ArpOperation::Request, source, target, None);
    }

    /// Sends an ARP packet to `target_mac`, or broadcasts it if that is `None`.
    pub(super) fn send_arp(
        &mut self,
        port: u16,
        operation: ArpOperation,
        source: Ipv4Addr,
        target: Ipv4Addr,
        target_mac: Option<Mac>,
    ) {
        let egress = self.egress(port, target_mac.unwrap_or([0xff; 6]));
        let packet = ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr: EthernetAddress(egress.source),
            source_protocol_addr: source,
            target_hardware_addr: EthernetAddress(target_mac.unwrap_or_default()),
            target_protocol_addr: target,
        };
        let mut frame = [0; ETHERNET_HEADER + ARP_PACKET];
        write_ethernet(&mut frame, &egress, ETHERTYPE_ARP);
        packet.emit(&mut ArpPacket::new_unchecked(&mut frame[ETHERNET_HEADER..]));
        self.send_frame(port, &frame);
    }
}
