//! ICMP (RFC 792) and ICMPv6 (RFC 4443): echo, and errors in both directions.

use std::net::IpAddr;
use std::time::Duration;

use fastsock_session::Errno;

use super::ip::{self, Arrival, Packet};
use super::output::{IpHeader, IpHeaderFields};
use super::routes::{Path, Routes, unspecified};
use super::transit::Transit;
use super::{Io, ndp};
use crate::boundary::device::Device;
use crate::counters::Counter;
use crate::net::flow::FlowKey;
use crate::route::addresses::is_link_local;
use crate::util::checksum::Sum;

/// The rate limit on errors, a token bucket measured in time. It is Linux's default: 1,000 errors a
/// second, in bursts of 50.
const ERROR_INTERVAL: Duration = Duration::from_millis(1);
const ERROR_BURST: Duration = Duration::from_millis(50);

/// An ICMP error that we send.
#[derive(Clone, Copy, Debug)]
pub(crate) enum IcmpError {
    Network,
    Host,
    Protocol,
    Port,
    Prohibited,
    /// IPv6 only: the destination is beyond the scope of the source address.
    BeyondScope,
    /// IPv4 only, as is `Parameter`.
    SourceRoute,
    Parameter {
        pointer: u8,
    },
    TooBig {
        mtu: u16,
    },
    TimeExceeded,
}

/// An ICMP error that we have received about a packet of ours.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Report {
    pub protocol: u8,
    pub flow: FlowKey,
    /// For TCP, the segment's sequence number.
    pub sequence: u32,
    pub problem: Problem,
    /// Whether the IP layer has already acted on the error, regardless of any socket.
    pub is_handled: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Problem {
    /// A condition that may be transient (RFC 1122 §4.2.3.9).
    Soft(Errno),
    Hard(Errno),
    TooBig {
        mtu: u32,
    },
}

impl<D: Device> Io<'_, D> {
    /// Handles an ICMP message. Returns a report if it is an error that TCP or UDP should see.
    pub(crate) fn receive_icmp(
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
        if self.receive_for_ping(packet).is_some() {
            return Ok(None);
        }
        match (is_v6, head[0], arrival.port) {
            // As in Linux, an IPv4 echo request to a multicast or broadcast address is ignored.
            (false, 8, _) if !arrival.to_group => self.echo(packet, arrival, 0, *head, body)?,
            (true, 128, _) => self.echo(packet, arrival, 129, *head, body)?,
            (true, ndp::SOLICITATION | ndp::ADVERTISEMENT, Some(port)) => {
                self.receive_ndp(port, packet)?;
            }
            _ => {
                let problem = if is_v6 { problem_v6(head) } else { problem_v4(head) };
                return self.receive_error(problem.ok_or(Counter::IcmpIgnored)?, body, arrival);
            }
        }
        Ok(None)
    }

    fn receive_error(
        &mut self,
        problem: Problem,
        quote: &[u8],
        arrival: Arrival,
    ) -> Result<Option<Report>, Counter> {
        let ours = Packet::parse(quote).ok_or(Counter::IcmpMalformed)?;
        let is_noted = matches!(problem, Problem::TooBig { mtu } if self.note_path_mtu(&ours, mtu));
        // A kernel behind a tap shares our addresses, so the quoted packet may have been the
        // kernel's.
        let is_handled = is_noted && self.net.kernel_tap(arrival.port).is_none();
        // Only the first fragment has the ports that identify a socket.
        if ours.fragment.is_some_and(|it| it.offset > 0) {
            return if is_handled { Ok(None) } else { Err(Counter::IcmpIgnored) };
        }
        report(problem, &ours, is_handled).map(Some).ok_or(Counter::IcmpMalformed)
    }

    /// Sends an error about a packet that was addressed to us, if the RFCs and the rate limit
    /// allow.
    pub(crate) fn send_icmp_error(
        &mut self,
        packet: &Packet,
        arrival: Arrival,
        icmp_error: IcmpError,
    ) {
        let is_for_kernel = self.net.kernel_tap(arrival.port).is_some();
        if arrival.to_group || packet.source.is_unspecified() || is_for_kernel {
            return;
        }
        if arrival.port.is_none() || self.rate_limit_allows(icmp_error) {
            let path = self.net.routes.path_from(arrival.port, packet.destination, packet.source);
            self.send_error(path.ok(), packet.source, packet.original, icmp_error);
        }
    }

    /// Sends an error about a packet that arrived on `port` to be forwarded.
    pub(crate) fn send_icmp_error_in_transit(
        &mut self,
        port: u16,
        bytes: &[u8],
        icmp_error: IcmpError,
    ) {
        let Some(packet) = Transit::parse(bytes).filter(may_cause_error) else { return };
        if !self.rate_limit_allows(icmp_error) {
            return;
        }
        let (routes, sender) = (&self.net.routes, packet.source);
        let path = if is_link_local(sender) {
            routes.source_for(port, sender).map(|own| routes.link_path(port, own, sender))
        } else {
            routes.path(unspecified(sender), sender).ok()
        };
        self.send_error(path, sender, bytes, icmp_error);
    }

    /// Tells a packet's sender that its next hop on `port` could not be resolved. Our own sockets
    /// get the error through loopback.
    pub(super) fn report_unreachable(&mut self, port: u16, bytes: &[u8]) {
        let Some(Transit { source, protocol, .. }) = Transit::parse(bytes) else { return };
        if !self.net.routes.is_local(source) {
            self.send_icmp_error_in_transit(port, bytes, IcmpError::Host);
        } else if matches!(protocol, ip::TCP | ip::UDP) {
            self.send_error(Some(Routes::loopback_path(source)), source, bytes, IcmpError::Host);
        }
    }

    /// Takes a token from the rate limiter, if there is one. MTU errors have their own bucket, so
    /// that a flood of other errors cannot stall TCP.
    fn rate_limit_allows(&mut self, icmp_error: IcmpError) -> bool {
        let bucket = usize::from(matches!(icmp_error, IcmpError::TooBig { .. }));
        let full_at = self.net.icmp_bucket_full_at[bucket].max(self.now) + ERROR_INTERVAL;
        let is_allowed = full_at - self.now <= ERROR_BURST;
        if is_allowed {
            self.net.icmp_bucket_full_at[bucket] = full_at;
        } else {
            self.count(Counter::IcmpRateLimited);
        }
        is_allowed
    }

    /// Sends an error that quotes as much of the packet as is safe on any path: up to 576 bytes in
    /// all for IPv4, and 1,280 for IPv6.
    fn send_error(&mut self, path: Option<Path>, to: IpAddr, packet: &[u8], icmp_error: IcmpError) {
        let Some(path) = path else { return self.count(Counter::IcmpNoRoute) };
        let (head, max_quote) = match to {
            IpAddr::V4(_) => (error_head_v4(icmp_error), 576 - 28),
            IpAddr::V6(_) => (error_head_v6(icmp_error), 1280 - 48),
        };
        let quote = &packet[..packet.len().min(max_quote)];
        self.send_datagram(&path, header(path.source, to), head, quote);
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
        let path =
            routes.path_from(arrival.port, source, request.source).map_err(|_| Counter::NoRoute)?;
        head[..4].copy_from_slice(&[kind, 0, 0, 0]);
        self.send_datagram(&path, header(path.source, request.source), head, body);
        Ok(())
    }
}

fn header(source: IpAddr, destination: IpAddr) -> IpHeader {
    let protocol = if source.is_ipv4() { ip::ICMP } else { ip::ICMPV6 };
    IpHeader { source, destination, protocol, marks: IpHeaderFields::default() }
}

/// RFC 1812 §4.3.2.7 and RFC 4443 §2.4 (e): send no error about an error or a non-first fragment.
fn may_cause_error(packet: &Transit) -> bool {
    const REDIRECT_V6: u8 = 137;
    match (packet.source, packet.icmp_type()) {
        (IpAddr::V4(_), Some(kind)) => matches!(kind, 0 | 8..=10 | 13..=18 | 42 | 43),
        (IpAddr::V4(_), None) => packet.transport.is_some(),
        (IpAddr::V6(_), kind) => kind.is_none_or(|kind| kind >= 128 && kind != REDIRECT_V6),
    }
}

fn error_head_v4(icmp_error: IcmpError) -> [u8; 8] {
    match icmp_error {
        IcmpError::Network | IcmpError::BeyondScope => error_head(3, 0, 0),
        IcmpError::Host => error_head(3, 1, 0),
        IcmpError::Protocol => error_head(3, 2, 0),
        IcmpError::Port => error_head(3, 3, 0),
        IcmpError::TooBig { mtu } => error_head(3, 4, mtu.into()),
        IcmpError::SourceRoute => error_head(3, 5, 0),
        IcmpError::Prohibited => error_head(3, 13, 0),
        IcmpError::TimeExceeded => error_head(11, 0, 0),
        IcmpError::Parameter { pointer } => error_head(12, 0, u32::from(pointer) << 24),
    }
}

fn error_head_v6(icmp_error: IcmpError) -> [u8; 8] {
    match icmp_error {
        IcmpError::Network => error_head(1, 0, 0),
        IcmpError::Prohibited | IcmpError::SourceRoute => error_head(1, 1, 0),
        IcmpError::BeyondScope => error_head(1, 2, 0),
        IcmpError::Host => error_head(1, 3, 0),
        IcmpError::Port => error_head(1, 4, 0),
        IcmpError::TooBig { mtu } => error_head(2, 0, mtu.into()),
        IcmpError::TimeExceeded => error_head(3, 0, 0),
        IcmpError::Parameter { pointer } => error_head(4, 0, pointer.into()),
        // A parameter problem, which points at the fixed header's Next Header.
        IcmpError::Protocol => error_head(4, 1, 6),
    }
}

fn error_head(kind: u8, code: u8, detail: u32) -> [u8; 8] {
    let [a, b, c, d] = detail.to_be_bytes();
    [kind, code, 0, 0, a, b, c, d]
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

fn report(problem: Problem, ours: &Packet, is_handled: bool) -> Option<Report> {
    let &[a, b, c, d, e, f, g, h] = ours.payload.first_chunk()?;
    let local = (ours.source, u16::from_be_bytes([a, b])).into();
    let remote = (ours.destination, u16::from_be_bytes([c, d])).into();
    let (flow, sequence) = (FlowKey::new(local, remote), u32::from_be_bytes([e, f, g, h]));
    Some(Report { protocol: ours.protocol, flow, sequence, problem, is_handled })
}
