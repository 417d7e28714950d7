//! Demultiplexing: a received segment goes to a connection, a handshake, a TIME-WAIT record or a
//! listener. ICMP errors about TCP are handled here too.

use super::gro::{GroBatch, MAX_PAYLOAD, is_plain};
use super::io::Placement;
use super::open::mss_for;
use super::output::reply;
use super::segment::{ACK, ECN_CE, FIN, Header, RST, SYN, Seq};
use super::socket::{Socket, State};
use super::{FlowEntry, Tcp};
use crate::boundary::device::{Device, Verified};
use crate::boundary::sessions::{Sessions, Tag};
use crate::counters::Counter;
use crate::net::flow::FlowKey;
use crate::net::icmp::{Problem, Report};
use crate::net::ip::{Arrival, Packet};
use crate::net::{Io, Net};
use crate::util::checksum::Sum;
use crate::util::ready_list::Turn;

/// Floors for the path MTU: Linux's `min_pmtu`, and IPv6's minimum MTU.
const MIN_PATH_MTU_V4: u32 = 552;
const MIN_PATH_MTU_V6: u32 = 1280;

impl Tcp {
    /// Handles a received segment. It may begin a GRO batch, which [`Tcp::join`] adds to, so
    /// [`Tcp::end_batch`] must be called before any other method.
    #[inline]
    pub(crate) fn receive<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        packet: &Packet,
        arrival: Arrival,
    ) -> Result<(), Counter> {
        let (mut header, length) = Header::parse(packet.payload).ok_or(Counter::TcpMalformed)?;
        header.ecn = packet.traffic_class & ECN_CE;
        let (head, payload) = packet.payload.split_at(length);
        let key = FlowKey {
            local_address: packet.destination,
            remote_address: packet.source,
            local_port: u16::from_be_bytes([head[2], head[3]]),
            remote_port: u16::from_be_bytes([head[0], head[1]]),
        };
        if payload.len() > MAX_PAYLOAD || header.flags & (SYN | FIN) == SYN | FIN {
            return Err(Counter::TcpMalformed);
        }
        let entry = self.tables.flows.get(&key).copied();
        if entry.is_none() && self.redirects(io.net, &key, arrival) {
            return Ok(());
        }
        let connection = match entry {
            Some(FlowEntry::Socket(index)) => {
                self.sockets.get(index).and_then(|it| placement(it, header.seq))
            }
            _ => None,
        };
        let (placement, reader) = connection.unwrap_or((Placement::BUFFER, None));
        let headers = || packet.pseudo_header(packet.payload.len()) + Sum::of(head);
        let headers = (!arrival.verified).then(headers);
        self.gro
            .begin(sessions, placement, reader, payload, headers)
            .ok_or(Counter::TcpBadChecksum)?;
        match entry {
            Some(FlowEntry::Socket(socket)) if connection.is_none() => {
                self.continue_handshake(io, sessions, socket, &header, arrival)?;
                self.note_marks(socket, packet);
            }
            Some(FlowEntry::Socket(socket)) if placement.joins && is_plain(&header, payload) => {
                self.gro.batch = Some(GroBatch { socket, header });
            }
            Some(FlowEntry::Socket(socket)) => self.deliver_segment(io, sessions, socket, &header),
            Some(FlowEntry::TimeWait(serial)) => {
                return self.answer_in_time_wait(io, sessions, serial, &header, arrival);
            }
            None => return self.begin_handshake(io, sessions, &key, &header, arrival, None),
        }
        Ok(())
    }

    /// Keeps the hop limit and traffic class of a packet that has completed a handshake.
    fn note_marks(&mut self, index: u32, packet: &Packet) {
        if let Some(Socket { state: State::Open(_, connection), .. }) = self.sockets.get_mut(index)
        {
            connection.tcb.stats.first_marks = (packet.hop_limit, packet.traffic_class);
        }
    }

    /// Tries to add `frame` to the GRO batch that the frame `first` began. Returns whether it did.
    #[inline]
    pub(crate) fn join(
        &mut self,
        sessions: &mut impl Sessions,
        first: &[u8],
        frame: &[u8],
        verified: Verified,
    ) -> bool {
        self.gro.batch.is_some() && self.gro.join(sessions, first, frame, verified).is_some()
    }

    /// Hands the GRO batch, if there is one, to its connection.
    #[inline]
    pub(crate) fn end_batch<D: Device>(&mut self, io: &mut Io<D>, sessions: &mut impl Sessions) {
        if let Some(batch) = self.gro.batch.take() {
            self.deliver_segment(io, sessions, batch.socket, &batch.header);
        }
    }

    /// For a packet of a flow that this lcore does not have: marks it for handoff if another lcore
    /// should get it, and returns whether it did.
    pub(crate) fn redirects(&self, net: &mut Net, key: &FlowKey, arrival: Arrival) -> bool {
        net.redirect = self.tables.bindings.redirect(net, key, arrival);
        net.redirect.is_some()
    }

    /// Acts on an ICMP error. Returns `None` if the error quotes nothing that we have in flight.
    pub(crate) fn report(&mut self, report: &Report) -> Option<()> {
        let &FlowEntry::Socket(index) = self.tables.flows.get(&report.flow)? else { return None };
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
                        connection.tcb.lower_mss(mss_for(flow, flow.path.mtu));
                        self.tables.ready.push(index);
                    }
                }
            }
            _ => return None,
        }
        Some(())
    }

    pub(super) fn deliver_segment<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        index: u32,
        header: &Header,
    ) {
        let Some(socket) = self.sockets.get_mut(index) else { return };
        let is_urgent = socket.receive(&mut self.tables, io, sessions, self.gro.segment(header));
        if !is_urgent || self.serve(io, sessions, index) != Turn::Done {
            self.tables.ready.push(index);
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
#[inline]
fn placement(socket: &Socket, seq: Seq) -> Option<(Placement, Option<Tag>)> {
    let State::Open(_, connection) = &socket.state else { return None };
    Some((connection.placement(seq), socket.reader()))
}
