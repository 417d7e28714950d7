//! ICMP (RFC 792) and ICMPv6 (RFC 4443): echo, and errors in both directions.

use std::net::IpAddr;
use std::time::Duration;

use fastsock_session::Errno;

use super::ip::{self, Arrival, Packet};
use super::output::{IpHeader, Marks};
use super::routes::{Routes, unspecified};
use super::{Io, ndp};
use crate::checksum::Sum;
use crate::counters::Counter;
use crate::flow::FlowKey;
use crate::wire::Wire;

/// Linux's default: 1,000 errors a second, in bursts of 50.
const ERROR_COST: Duration = Duration::from_millis(1);
const ERROR_CREDIT: Duration = Duration::from_millis(50);

/// What we tell the sender of a packet.
#[derive(Clone, Copy, Debug)]
pub enum Complaint {
    Host,
    Protocol,
    Port,
}

/// What we are told about a packet of ours.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    pub protocol: u8,
    pub flow: FlowKey,
    /// For TCP, the segment's sequence number.
    pub sequence: u32,
    pub problem: Problem,
}

#[derive(Clone, Copy, Debug)]
pub enum Problem {
    /// It may pass (RFC 1122 §4.2.3.9).
    Soft(Errno),
    Hard(Errno),
    TooBig {
        mtu: u32,
    },
}

impl<W: Wire> Io<'_, W> {
    /// Answers the message, or returns what a transport should hear.
    pub fn receive_icmp(
        &mut self,
        packet: &Packet,
        arrival: Arrival,
    ) -> Result<Option<Report>, Counter> {
        let (head, body) = packet.payload.split_first_chunk::<8>().ok_or(Counter::IcmpMalformed)?;
        let is_v6 = packet.protocol == ip::ICMPV6;
        let pseudo =
            if is_v6 { packet.pseudo_header(packet.payload.len()) } else { Sum::default() };
        if !(pseudo + Sum::of(packet.payload)).is_valid() {
            return Err(Counter::IcmpBadChecksum);
        }
        match (is_v6, head[0], arrival.port) {
            // As in Linux, an IPv4 echo to a group is ignored.
            (false, 8, _) if !arrival.to_group => self.echo(packet, arrival, 0, *head, body)?,
            (true, 128, _) => self.echo(packet, arrival, 129, *head, body)?,
            (true, ndp::SOLICITATION | ndp::ADVERTISEMENT, Some(port)) => {
                self.receive_ndp(port, packet)?;
            }
            _ => {
                let problem = if is_v6 { problem_v6(head) } else { problem_v4(head) };
                let report = report(problem.ok_or(Counter::IcmpIgnored)?, body);
                return report.map(Some).ok_or(Counter::IcmpMalformed);
            }
        }
        Ok(None)
    }

    /// Sends an error about a received packet, if the rules and the rate allow.
    pub fn complain(&mut self, packet: &Packet, arrival: Arrival, complaint: Complaint) {
        if arrival.to_group || packet.source.is_unspecified() {
            return;
        }
        if arrival.port.is_some() {
            let paid_at = self.net.icmp_paid_at.max(self.now) + ERROR_COST;
            if paid_at - self.now > ERROR_CREDIT {
                return self.count(Counter::IcmpRateLimited);
            }
            self.net.icmp_paid_at = paid_at;
        }
        let (head, quote) = error_message(packet, complaint);
        match self.net.routes.path(packet.destination, packet.source) {
            Ok(path) => self.send_datagram(&path, header(path.source, packet.source), head, quote),
            Err(_) => self.count(Counter::NoRoute),
        }
    }

    /// Tells our own socket, by way of loopback, that its packet found no neighbour.
    pub(super) fn report_unreachable(&mut self, bytes: &[u8]) {
        let is_transport = |packet: &Packet| matches!(packet.protocol, ip::TCP | ip::UDP);
        let Some(packet) = Packet::parse(bytes).filter(is_transport) else { return };
        let ((head, quote), own) = (error_message(&packet, Complaint::Host), packet.source);
        self.send_datagram(&Routes::loopback_path(own), header(own, own), head, quote);
    }

    fn echo(
        &mut self,
        request: &Packet,
        arrival: Arrival,
        kind: u8,
        mut head: [u8; 8],
        body: &[u8],
    ) -> Result<(), Counter> {
        let routes = &self.net.routes;
        let source = match arrival.port.filter(|_| request.destination.is_multicast()) {
            Some(port) => routes.source_for(port, request.source),
            None => Some(request.destination),
        };
        let source = source.unwrap_or(unspecified(request.source));
        let path = routes.path(source, request.source).map_err(|_| Counter::NoRoute)?;
        head[..4].copy_from_slice(&[kind, 0, 0, 0]);
        self.send_datagram(&path, header(path.source, request.source), head, body);
        Ok(())
    }
}

fn header(source: IpAddr, destination: IpAddr) -> IpHeader {
    let protocol = if source.is_ipv4() { ip::ICMP } else { ip::ICMPV6 };
    IpHeader { source, destination, protocol, marks: Marks::default() }
}

/// The error's header, and as much of the packet as every path carries.
fn error_message<'a>(packet: &Packet<'a>, complaint: Complaint) -> ([u8; 8], &'a [u8]) {
    let (kind, code, pointer) = match (packet.source.is_ipv4(), complaint) {
        (true, Complaint::Host) => (3, 1, 0),
        (true, Complaint::Protocol) => (3, 2, 0),
        (true, Complaint::Port) => (3, 3, 0),
        (false, Complaint::Host) => (1, 3, 0),
        // A parameter problem, which points at the fixed header's Next Header.
        (false, Complaint::Protocol) => (4, 1, 6),
        (false, Complaint::Port) => (1, 4, 0),
    };
    let longest = if packet.source.is_ipv4() { 576 - 28 } else { 1280 - 48 };
    let quote = &packet.original[..packet.original.len().min(longest)];
    ([kind, code, 0, 0, 0, 0, 0, pointer], quote)
}

fn problem_v4(head: &[u8; 8]) -> Option<Problem> {
    Some(match (head[0], head[1]) {
        (3, 0 | 11) => Problem::Soft(Errno::NETUNREACH),
        (3, 1 | 5 | 12) | (11, 0) => Problem::Soft(Errno::HOSTUNREACH),
        (3, 2) => Problem::Hard(Errno::NOPROTOOPT),
        (3, 3) => Problem::Hard(Errno::CONNREFUSED),
        (3, 4) => Problem::TooBig { mtu: u16::from_be_bytes([head[6], head[7]]).into() },
        (3, 6 | 9) => Problem::Hard(Errno::NETUNREACH),
        (3, 7..=15) => Problem::Hard(Errno::HOSTUNREACH),
        (12, _) => Problem::Hard(Errno::PROTO),
        _ => return None,
    })
}

fn problem_v6(&[kind, code, _, _, a, b, c, d]: &[u8; 8]) -> Option<Problem> {
    Some(match (kind, code) {
        (1, 0) => Problem::Soft(Errno::NETUNREACH),
        (1, 2 | 3) | (3, _) => Problem::Soft(Errno::HOSTUNREACH),
        (1, 4) => Problem::Hard(Errno::CONNREFUSED),
        (1, 1 | 5 | 6) => Problem::Hard(Errno::ACCESS),
        (1 | 4, _) => Problem::Hard(Errno::PROTO),
        (2, _) => Problem::TooBig { mtu: u32::from_be_bytes([a, b, c, d]) },
        _ => return None,
    })
}

fn report(problem: Problem, quote: &[u8]) -> Option<Report> {
    let ours = Packet::parse(quote).filter(|it| it.fragment.is_none_or(|it| it.offset == 0))?;
    let &[a, b, c, d, e, f, g, h] = ours.payload.first_chunk()?;
    let local = (ours.source, u16::from_be_bytes([a, b])).into();
    let remote = (ours.destination, u16::from_be_bytes([c, d])).into();
    let (flow, sequence) = (FlowKey::new(local, remote), u32::from_be_bytes([e, f, g, h]));
    Some(Report { protocol: ours.protocol, flow, sequence, problem })
}
