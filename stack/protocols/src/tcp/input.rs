//! Demultiplexing: a received segment goes to a connection, a handshake, a TIME-WAIT record or a
//! listener. ICMP errors about TCP are handled here too.

use super::gro::{MAX_PAYLOAD, may_begin_batch};
use super::io::Placement;
use super::open::mss_for;
use super::output::reply;
use super::segment::{ACK, ECN_CE, FIN, Header, MIN_HEADER, RST, SYN, Seq, TIMESTAMP_LEN};
use super::socket::{NextTurn, Socket, State};
use super::{FlowEntry, Tcp};
use crate::boundary::device::{Device, Verified};
use crate::boundary::sessions::{Sessions, Tag};
use crate::counters::Counter;
use crate::net::flow::FlowKey;
use crate::net::icmp::{Problem, Report};
use crate::net::ip::{self, Arrival, Packet};
use crate::net::{Io, Net};
use crate::util::checksum::Sum;
use crate::util::ready_list::Turn;

/// Floors for the path MTU: Linux's `min_pmtu`, and IPv6's minimum MTU.
const MIN_PATH_MTU_V4: u32 = 552;
const MIN_PATH_MTU_V6: u32 = 1280;

/// A received segment, with what TCP needs of its IP header.
pub(super) struct Inbound<'a> {
    pub segment: &'a [u8],
    /// The sum of the two addresses.
    pub addresses: Sum,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

impl<'a> Inbound<'a> {
    /// Fills `header`. Returns the payload, and what `Gro::begin` needs to verify it.
    #[inline(always)]
    fn parse(
        &self,
        header: &mut Header,
        arrival: Arrival,
    ) -> Result<(&'a [u8], Option<Sum>), Counter> {
        let length = header.parse(self.segment).ok_or(Counter::TcpMalformed)?;
        header.ecn = self.traffic_class & ECN_CE;
        let (head, payload) = self.segment.split_at(length);
        if payload.len() > MAX_PAYLOAD || header.flags & (SYN | FIN) == SYN | FIN {
            return Err(Counter::TcpMalformed);
        }
        let sum = || {
            let lengths = Sum::field(u32::from(ip::TCP) + self.segment.len() as u32);
            let head = match <&[u8; MIN_HEADER + TIMESTAMP_LEN]>::try_from(head) {
                Ok(usual) => Sum::of_header(usual),
                Err(_) => Sum::of(head),
            };
            self.addresses + lengths + head
        };
        Ok((payload, (!arrival.verified).then(sum)))
    }
}

/// Whether the IP layer has checked a segment's addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Addresses {
    Checked,
    Unchecked,
}

impl Tcp {
    /// Handles a received segment. It may begin a GRO batch, so [`Tcp::finish_batch`] must be called
    /// before any other method.
    #[inline]
    pub(crate) fn receive<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        packet: &Packet,
        arrival: Arrival,
    ) -> Result<(), Counter> {
        let Packet { source, destination, hop_limit, traffic_class, payload: segment, .. } =
            *packet;
        let ports = segment.first_chunk::<4>().ok_or(Counter::TcpMalformed)?;
        let key = FlowKey {
            local_address: destination,
            remote_address: source,
            local_port: u16::from_be_bytes([ports[2], ports[3]]),
            remote_port: u16::from_be_bytes([ports[0], ports[1]]),
        };
        let addresses = Sum::pseudo_header(source, destination, 0);
        let inbound = Inbound { segment, addresses, hop_limit, traffic_class };
        let time_wait = match self.tables.flows.get(&key) {
            Some(FlowEntry::Socket(index)) => {
                let outcome = self.receive_for_socket(
                    io,
                    sessions,
                    index,
                    &inbound,
                    arrival,
                    Addresses::Checked,
                );
                return outcome.unwrap_or(Err(Counter::TcpNoSocket));
            }
            Some(FlowEntry::TimeWait(serial)) => Some(serial),
            None => None,
        };
        let (payload, headers) = inbound.parse(&mut self.gro.header, arrival)?;
        if time_wait.is_none() && self.redirects(io.net, &key, arrival) {
            return Ok(());
        }
        self.gro
            .begin(sessions, Placement::BUFFER, None, payload, headers)
            .ok_or(Counter::TcpBadChecksum)?;
        let header = self.gro.header;
        match time_wait {
            Some(serial) => self.answer_in_time_wait(io, sessions, serial, &header, arrival),
            None => self.begin_handshake(io, sessions, &key, &header, arrival, None),
        }
    }

    /// Returns `None`, having done nothing, if there is no such socket, or the addresses still need the
    /// IP layer's checks.
    pub(super) fn receive_for_socket<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        index: u32,
        inbound: &Inbound,
        arrival: Arrival,
        addresses: Addresses,
    ) -> Option<Result<(), Counter>> {
        let socket = self.sockets.get_mut(index)?;
        if addresses == Addresses::Unchecked && !socket.flow()?.is_between_hosts(&io.net.routes) {
            return None;
        }
        let (payload, headers) = match inbound.parse(&mut self.gro.header, arrival) {
            Ok(parsed) => parsed,
            Err(reason) => return Some(Err(reason)),
        };
        let connection = placement(socket, self.gro.header.seq);
        let (placement, reader) = connection.unwrap_or((Placement::BUFFER, None));
        if self.gro.begin(sessions, placement, reader, payload, headers).is_none() {
            return Some(Err(Counter::TcpBadChecksum));
        }
        if connection.is_none() {
            let outcome =
                self.continue_handshake(io, sessions, index, &{ self.gro.header }, arrival);
            return Some(outcome.map(|()| self.note_marks(index, inbound)));
        }
        if placement.joins && may_begin_batch(&self.gro.header, payload) {
            self.gro.batch = Some(index);
        } else {
            let next = socket.receive(&mut self.tables, io, sessions, self.gro.segment());
            self.schedule(io, sessions, index, next);
        }
        Some(Ok(()))
    }

    /// Keeps the hop limit and traffic class of a packet that has completed a handshake.
    fn note_marks(&mut self, index: u32, inbound: &Inbound) {
        if let Some(Socket { state: State::Open(_, connection), .. }) = self.sockets.get_mut(index)
        {
            connection.tcb.stats.first_marks = (inbound.hop_limit, inbound.traffic_class);
        }
    }

    /// If the frame `first` has begun a GRO batch, adds to it what it can of the frames that follow,
    /// and hands it to its connection. Returns how many it has added.
    #[inline(always)]
    pub(crate) fn finish_batch<'a, D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        first: &[u8],
        next: impl Iterator<Item = (&'a [u8], Verified)>,
    ) -> usize {
        let Some(index) = self.gro.batch.take() else { return 0 };
        let joined = self.gro.join(sessions, first, next);
        self.deliver_segment(io, sessions, index);
        joined
    }

    /// For a packet of a flow that this lcore does not have: marks it for handoff if another lcore
    /// should get it, and returns whether it did.
    pub(crate) fn redirects(&self, net: &mut Net, key: &FlowKey, arrival: Arrival) -> bool {
        net.redirect = self.tables.bindings.redirect(net, key, arrival);
        net.redirect.is_some()
    }

    /// Acts on an ICMP error. Returns `None` if the error quotes nothing that we have in flight.
    pub(crate) fn report(&mut self, report: &Report) -> Option<()> {
        let FlowEntry::Socket(index) = self.tables.flows.get(&report.flow)? else { return None };
        let seq = Seq(report.sequence);
        match (&mut self.sockets.get_mut(index)?.state, report.problem) {
            (State::Opening(_, handshake), Problem::Soft(errno) | Problem::Hard(errno))
                if handshake.has_sent(seq) =>
            {
                handshake.error = Some(errno);
                self.tables.ready.push(index);
            }
            (State::Open(flow, connection), problem) if connection.tcb.seq.is_in_flight(seq) => {
                match problem {
                    // RFC 5927 §5.2: an ICMP error never ends an established connection.
                    Problem::Soft(errno) | Problem::Hard(errno) => {
                        connection.timeouts.soft_error = Some(errno)
                    }
                    Problem::TooBig { mtu } => {
                        let is_ipv4 = flow.key.local_address.is_ipv4();
                        let floor = if is_ipv4 { MIN_PATH_MTU_V4 } else { MIN_PATH_MTU_V6 };
                        flow.path.mtu = flow.path.mtu.min(mtu.max(floor));
                        connection.lower_mss(mss_for(flow, flow.path.mtu));
                        self.tables.ready.push(index);
                    }
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// Gives the segment that `gro` holds to a connection.
    pub(super) fn deliver_segment<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        index: u32,
    ) {
        let Some(socket) = self.sockets.get_mut(index) else { return };
        let next = socket.receive(&mut self.tables, io, sessions, self.gro.segment());
        self.schedule(io, sessions, index, next);
    }

    #[inline(always)]
    fn schedule<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        index: u32,
        next: NextTurn,
    ) {
        match next {
            NextTurn::Scheduled => {}
            NextTurn::Now if self.serve(io, sessions, index) == Turn::Done => {}
            NextTurn::Now | NextTurn::AfterBurst => self.tables.ready.push(index),
        }
    }

    fn answer_in_time_wait<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        serial: u32,
        header: &Header,
        arrival: Arrival,
    ) -> Result<(), Counter> {
        let record = *self.tables.time_wait.get(serial).ok_or(Counter::TcpInTimeWait)?;
        if header.flags & (SYN | ACK | RST) == SYN && record.yields_to(header) {
            let old_snd_nxt = self.tables.end_time_wait(serial);
            return self.begin_handshake(io, sessions, &record.key, header, arrival, old_snd_nxt);
        }
        if header.has(RST) && header.seq == record.rcv_nxt {
            self.tables.end_time_wait(serial);
            return Ok(());
        }
        // A bare ACK gets no answer, or two ends in TIME-WAIT could keep each other busy.
        if !header.has(RST) && header.seg_len(self.gro.payload_len()) > 0 {
            reply(io, arrival.port, &record.key, &record.ack(io.now));
        }
        Err(Counter::TcpInTimeWait)
    }
}

/// Where an open connection wants the payload at `seq`, and the session that will read it.
#[inline(always)]
fn placement(socket: &Socket, seq: Seq) -> Option<(Placement, Option<Tag>)> {
    let State::Open(_, connection) = &socket.state else { return None };
    Some((connection.placement(seq), socket.reader()))
}
