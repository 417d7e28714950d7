//! The client's side of ICMP echo (RFC 792, RFC 4443 §4), for `fastsock ping`.
//!
//! An answer can arrive on any lcore, so each lcore's copy of the host has the same [`Ping`], and
//! adds to its queue.

use std::net::IpAddr;
use std::sync::Arc;

use crossbeam::queue::ArrayQueue;
use fastsock_session::{Errno, MtuDiscovery, SendRules};

use super::Io;
use super::ip::{self, Packet};
use super::output::{IpHeader, IpHeaderFields};
use super::routes::{Path, unspecified};
use crate::boundary::device::Device;
use crate::util::time::Instant;

/// The length of an echo message's header.
pub const ECHO_HEADER: usize = 8;
/// Further answers are dropped until some are taken, so a peer cannot fill the daemon's memory.
pub const MAX_WAITING_ANSWERS: usize = 1024;

/// What the echo requests of one ping have in common.
#[derive(Clone, Copy, Debug)]
pub struct Echo {
    pub destination: IpAddr,
    /// `None` leaves the choice to the route.
    pub source: Option<IpAddr>,
    /// The port that the requests must leave by.
    pub port: Option<u16>,
    /// The number of bytes after the ICMP header.
    pub size: u16,
    /// Zero selects the stack's default.
    pub ttl: u8,
    pub dont_fragment: bool,
}

/// Why an echo request cannot be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendError {
    /// No IP packet holds more than `most` bytes of data.
    Size {
        most: u16,
    },
    /// The source is not an address of this host that can reach the destination.
    Source,
    NoRoute,
    /// The route is a `drop`, `unreachable` or `prohibit` route.
    RouteDiscards,
    /// The route leaves by this port, and not by the one that was asked for.
    OtherPort(u16),
    /// The request may not be fragmented, and exceeds the path MTU.
    TooBig {
        mtu: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    pub at: Instant,
    pub sequence: u16,
    pub from: IpAddr,
    pub kind: AnswerKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnswerKind {
    /// `bytes` includes the ICMP header. An intact reply has the request's data.
    Reply { bytes: usize, ttl: u8, is_intact: bool },
    /// An ICMP error. `mtu` is set if it says that the request was too big.
    Error { kind: u8, code: u8, mtu: Option<u32> },
    /// The next hop has not answered ARP or neighbour discovery.
    Unresolved { next_hop: IpAddr },
}

/// One run of `fastsock ping`.
pub struct Ping {
    echo: Echo,
    identifier: u16,
    data: Vec<u8>,
    answers: ArrayQueue<Answer>,
}

impl Ping {
    /// No two pings of a host may have the same `identifier` at once.
    pub fn new(echo: Echo, identifier: u16) -> Arc<Self> {
        let data = (0..echo.size).map(|at| at as u8).collect();
        Arc::new(Self { echo, identifier, data, answers: ArrayQueue::new(MAX_WAITING_ANSWERS) })
    }

    pub fn take_answer(&self) -> Option<Answer> {
        self.answers.pop()
    }

    /// The protocol number, and the types of a request and a reply.
    fn numbers(&self) -> (u8, u8, u8) {
        if self.echo.destination.is_ipv4() { (ip::ICMP, 8, 0) } else { (ip::ICMPV6, 128, 129) }
    }

    /// The sequence number of `packet`, if it is an echo message of this type and of this ping.
    fn sequence_of(&self, packet: &Packet, kind: u8) -> Option<u16> {
        let &[its_kind, _, _, _, a, b, c, d] = packet.payload.first_chunk()?;
        let is_ours = (packet.protocol, its_kind) == (self.numbers().0, kind)
            && u16::from_be_bytes([a, b]) == self.identifier
            && packet.fragment.is_none_or(|fragment| fragment.offset == 0);
        is_ours.then_some(u16::from_be_bytes([c, d]))
    }

    fn sequence_of_request(&self, packet: &Packet) -> Option<u16> {
        let sequence = self.sequence_of(packet, self.numbers().1);
        sequence.filter(|_| packet.destination == self.echo.destination)
    }
}

impl super::Net {
    pub(crate) fn echo_path(&self, echo: &Echo) -> Result<Path, SendError> {
        let (routes, to) = (&self.routes, echo.destination);
        let counted_header = if to.is_ipv4() { ip::IPV4_HEADER } else { 0 };
        let most = u16::MAX - (counted_header + ECHO_HEADER) as u16;
        if echo.size > most {
            return Err(SendError::Size { most });
        }
        let source = match (echo.source, echo.port) {
            (None, None) => Some(unspecified(to)),
            (None, Some(port)) => routes.source_for(port, to),
            (Some(source), _) => Some(source).filter(|&it| {
                let can_reach = !it.is_loopback() || routes.is_local(to);
                routes.is_local(it) && it.is_ipv4() == to.is_ipv4() && can_reach
            }),
        };
        let path =
            routes.path_from(echo.port, source.ok_or(SendError::Source)?, to).map_err(|errno| {
                if errno == Errno::NETUNREACH {
                    SendError::NoRoute
                } else {
                    SendError::RouteDiscards
                }
            })?;
        match path.port.zip(echo.port) {
            Some((routed, wanted)) if routed != wanted => Err(SendError::OtherPort(routed)),
            _ => Ok(path),
        }
    }
}

impl<D: Device> Io<'_, D> {
    pub(crate) fn send_echo(&mut self, ping: &Ping, sequence: u16) -> Result<(), SendError> {
        let (echo, (protocol, request, _)) = (&ping.echo, ping.numbers());
        let path = self.net.echo_path(echo)?;
        let marks = IpHeaderFields { hop_limit: echo.ttl, ..IpHeaderFields::default() };
        let ip = IpHeader { source: path.source, destination: echo.destination, protocol, marks };
        let ([a, b], [c, d]) = (ping.identifier.to_be_bytes(), sequence.to_be_bytes());
        let head = [request, 0, 0, 0, a, b, c, d];
        let discovery = if echo.dont_fragment { MtuDiscovery::Do } else { MtuDiscovery::Want };
        let rules = SendRules { discovery, ..SendRules::default() };
        self.send_by_rules(&path, ip, head, &ping.data, &rules)
            .map_err(|mtu| SendError::TooBig { mtu })
    }

    /// Passes an ICMP message to the ping that it answers. Returns `None` if no ping takes it.
    pub(super) fn receive_for_ping(&mut self, packet: &Packet) -> Option<()> {
        if self.net.pings.is_empty() {
            return None;
        }
        let (&[kind, code, _, _, a, b, c, d], body) = packet.payload.split_first_chunk()?;
        let answer = |sequence, kind| Answer { at: self.now, sequence, from: packet.source, kind };
        let mtu = match (packet.source.is_ipv4(), kind, code) {
            (true, 3, 4) => Some(u16::from_be_bytes([c, d]).into()),
            (false, 2, _) => Some(u32::from_be_bytes([a, b, c, d])),
            (true, 3 | 11 | 12, _) | (false, 1..=4, _) => None,
            _ => {
                let (ping, sequence) =
                    self.ping_for(|it| it.sequence_of(packet, it.numbers().2))?;
                let (bytes, ttl) = (packet.payload.len(), packet.hop_limit);
                let reply = AnswerKind::Reply { bytes, ttl, is_intact: body == ping.data };
                return ping.answers.push(answer(sequence, reply)).ok();
            }
        };
        let request = Packet::parse(body).filter(|it| self.net.routes.is_local(it.source))?;
        let (ping, sequence) = self.ping_for(|ping| ping.sequence_of_request(&request))?;
        ping.answers.push(answer(sequence, AnswerKind::Error { kind, code, mtu })).ok()?;
        if let Some(mtu) = mtu {
            self.note_path_mtu(&request, mtu);
        }
        Some(())
    }

    /// Tells the ping that sent `packet`, if one did, that `next_hop` could not be resolved.
    pub(super) fn report_unresolved_to_ping(&self, next_hop: IpAddr, packet: &[u8]) -> Option<()> {
        let request = Packet::parse(packet).filter(|it| self.net.routes.is_local(it.source))?;
        let (ping, sequence) = self.ping_for(|ping| ping.sequence_of_request(&request))?;
        let kind = AnswerKind::Unresolved { next_hop };
        ping.answers.push(Answer { at: self.now, sequence, from: request.source, kind }).ok()
    }

    /// The ping for which `sequence_of` finds a sequence number, and that number.
    fn ping_for(&self, sequence_of: impl Fn(&Ping) -> Option<u16>) -> Option<(&Ping, u16)> {
        self.net.pings.iter().find_map(|ping| Some((&**ping, sequence_of(ping)?)))
    }
}
