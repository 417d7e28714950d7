//! TCP. This file holds a host's socket table and timers.
//!
//! A received segment enters at [`early_demux`] or [`input`], may be coalesced by [`gro`], and
//! reaches its [`connection`]. Segments to send leave through [`output`]. Where to look for the rest:
//!
//! - Header prediction, the short paths of a steady connection: `connection/predicted.rs`.
//! - The handshake, SYN cookies and the check of the accept queue (listen backlog): [`open`].
//! - `snd_una`, `snd_nxt`, `rcv_nxt` and the other sequence variables: `tcb/sequence.rs`.
//! - The congestion window (`cwnd`, `ssthresh`), CUBIC, Reno, BBR and pacing: `tcb/congestion/`.
//! - The round-trip time (`srtt`, `rttvar`) and the `rto` that follows from it: `tcb/rtt.rs`.
//! - The retransmission timer, RACK and the tail loss probe: `engine/native/recovery/`.
//! - Fast recovery and the SACK scoreboard: `tcb/sender/` and `tcb/scoreboard.rs`.
//! - Delayed ACKs, Nagle's algorithm, zero-window probes and the receive window: [`tcb`].
//! - Generic receive offload (GRO): [`gro`]. Segmentation offload (TSO, GSO): [`gso`].
//! - Keepalive, the retry limits and TIME-WAIT: [`close`].
//! - The choice between smoltcp and the native engine: [`engine`].

mod close;
mod connection;
mod copy_buffer;
mod early_demux;
mod engine;
mod flows;
mod gro;
mod gso;
mod input;
mod io;
mod listing;
mod lookahead;
mod open;
mod output;
mod reclaim;
mod segment;
mod socket;
mod socket_calls;
mod tcb;

use fastsock_session::{Protocol, TcpInfo, TcpState};

use crate::boundary::device::Device;
use crate::boundary::sessions::Sessions;
use crate::counters::Counter;
use crate::demux::bindings::Bindings;
use crate::demux::slab::Slab;
use crate::host_config::TcpConfig;
use crate::memory::{Budget, Need};
use crate::net::Io;
use crate::net::flow::FlowKey;
use crate::summary::SocketSummary;
use crate::util::ready_list::{ReadyList, Turn};
use crate::util::time::Instant;
use crate::util::timer_wheel::TimerWheel;
pub(crate) use close::Phase;
use close::{TimeWait, TimeWaitRecord};
use engine::Engines;
use flows::{FlowEntry, Flows};
use gro::Gro;
use open::Cookies;
use reclaim::Reclaim;
use segment::Seq;
use socket::Socket;

/// One poll handles at most this many timers, this many TIME-WAIT records and this many sockets.
const BATCH: usize = 256;
/// Timers more than `FAR_TIMER` nanoseconds away are rounded up to steps of `TIMER_GRAIN`. They
/// then fire together, so a quiet host seldom wakes.
const FAR_TIMER: u64 = 1 << 24;
const TIMER_GRAIN: u64 = 1 << 20;

/// How far the program has gone in ending the socket: still in use, `shutdown` for writing,
/// `close`, or abort. It only ever moves to a later variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Intent {
    Use,
    Finish,
    Close,
    Abort,
}

pub(crate) struct Tcp {
    sockets: Slab<Socket>,
    tables: Tables,
    gro: Gro,
    /// For each frame of the burst that is being received, the socket to prefetch.
    in_burst: Vec<u32>,
    reclaim: Reclaim,
    /// The time of the last call to `poll` or `set_time`.
    now: Instant,
}

/// All of TCP's state except the sockets, so that it can be borrowed together with one socket.
struct Tables {
    config: TcpConfig,
    flows: Flows,
    bindings: Bindings,
    time_wait: TimeWait,
    timers: TimerWheel,
    ready: ReadyList,
    engines: Engines,
    cookies: Cookies,
    /// The number of passive opens in SYN-RECEIVED: the length of the SYN queue.
    half_open: usize,
    /// The number of connections that have been put in an accept queue.
    accepts: u64,
    budget: Budget,
    phase: Phase,
}

impl Tcp {
    pub(crate) fn new(config: TcpConfig, bindings: Bindings, budget: Budget) -> Self {
        let (flows, time_wait, ready, cookies, half_open) = Default::default();
        let (timers, engines) = (TimerWheel::new(), Engines::new(config.engine, budget.clone()));
        let tables = Tables {
            config,
            flows,
            bindings,
            time_wait,
            timers,
            ready,
            engines,
            cookies,
            half_open,
            accepts: 0,
            budget,
            phase: Phase::Serving,
        };
        let (sockets, gro, reclaim) = (Slab::new(Protocol::Tcp), Gro::new(), Reclaim::new());
        Self { sockets, tables, gro, in_burst: Vec::new(), reclaim, now: Instant::ZERO }
    }

    /// Sets what new connections begin with.
    pub(crate) fn reconfigure(&mut self, config: TcpConfig) {
        (self.tables.config, self.tables.engines.chosen) = (config, config.engine);
    }

    pub(crate) fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    pub(crate) fn now(&self) -> Instant {
        self.now
    }

    pub(crate) fn poll<D: Device>(&mut self, io: &mut Io<D>, sessions: &mut impl Sessions) -> bool {
        self.now = io.now;
        let tables = &mut self.tables;
        for _ in 0..BATCH {
            let Some(index) = tables.timers.pop(io.now) else { break };
            tables.ready.push(index);
        }
        for _ in 0..BATCH {
            if tables.time_wait.deadline() > io.now {
                break;
            }
            tables.drop_oldest_time_wait();
            self.reclaim.schedule(io.now, self.sockets.len());
        }
        let mut worked = false;
        for _ in 0..tables.ready.len().min(BATCH) {
            let Some(index) = self.tables.ready.pop() else { break };
            if self.sockets.needs_prefetch() {
                self.prefetch(sessions, [0, 1].map(|nth| self.tables.ready.peek(nth)));
            }
            let turn = self.serve(io, sessions, index);
            worked |= self.tables.ready.end_turn(index, turn);
        }
        self.tables.ready.end_round();
        if self.reclaim.due_at <= io.now {
            self.reclaim();
        }
        worked
    }

    pub(crate) fn deadline(&self) -> Instant {
        let Tables { ready, timers, time_wait, .. } = &self.tables;
        match ready.len() {
            0 => timers.deadline().min(time_wait.deadline()).min(self.reclaim.due_at),
            _ => Instant::ZERO,
        }
    }

    pub(crate) fn time_wait_summaries(
        &self,
        serial: &mut Option<u32>,
    ) -> Option<Vec<SocketSummary>> {
        let waiting = self.tables.time_wait.page(serial)?.map(|record| SocketSummary {
            protocol: Protocol::Tcp,
            state: TcpState::TimeWait,
            local: Some(record.key.local()),
            remote: Some(record.key.remote()),
            tag: None,
            engine: None,
            moved_for: None,
            info: TcpInfo { state: TcpState::TimeWait as u32, ..TcpInfo::default() },
        });
        Some(waiting.collect())
    }

    fn serve<D: Device>(
        &mut self,
        io: &mut Io<D>,
        sessions: &mut impl Sessions,
        index: u32,
    ) -> Turn {
        self.reclaim.schedule(io.now, self.sockets.len());
        let Some(socket) = self.sockets.get_mut(index) else { return Turn::Done };
        socket.serve(&mut self.tables, io, sessions).unwrap_or_else(|| {
            self.remove(index);
            Turn::Done
        })
    }

    fn remove(&mut self, index: u32) {
        self.tables.timers.cancel(index);
        self.sockets.remove(index);
    }
}

impl Tables {
    /// Gives a socket a turn by `deadline`. `armed` is the socket's own note of a deadline that its
    /// timer has. That nearly always comes sooner, and then the wheel need not be looked at.
    #[inline(always)]
    fn arm(&mut self, now: Instant, index: u32, armed: &mut Instant, deadline: Instant) {
        if *armed <= now || deadline < *armed {
            let slack = if deadline.nanos_since(now) > FAR_TIMER { TIMER_GRAIN - 1 } else { 0 };
            *armed = self.timers.arm(index, Instant::from_nanos(deadline.as_nanos() | slack));
        }
    }

    /// Whether there is memory for one more connection.
    fn can_admit(&mut self) -> bool {
        self.budget.has_room(0, Need::Admission) && self.flows.reserve()
    }

    fn add_flow(&mut self, key: FlowKey, socket: u32) {
        self.flows.insert(&key, FlowEntry::Socket(socket));
        self.bindings.announce(&key, true);
    }

    fn remove_flow(&mut self, key: &FlowKey) {
        if self.flows.remove(key) {
            self.bindings.announce(key, false);
        }
    }

    fn enter_time_wait<D>(&mut self, io: &mut Io<D>, record: TimeWaitRecord) {
        if self.time_wait.is_full() && self.drop_oldest_time_wait() {
            io.count(Counter::TcpTimeWaitEvicted);
        }
        self.flows.insert(&record.key, FlowEntry::TimeWait(self.time_wait.push(io.now, record)));
    }

    /// Ends a TIME-WAIT early, and returns the old connection's `snd_nxt`.
    fn end_time_wait(&mut self, serial: u32) -> Option<Seq> {
        self.expect_end_after(serial);
        let record = self.time_wait.take(serial)?;
        self.release_time_wait(&record);
        Some(record.snd_nxt)
    }

    fn drop_oldest_time_wait(&mut self) -> bool {
        self.expect_end_after(self.time_wait.oldest());
        self.time_wait.pop().inspect(|record| self.release_time_wait(record)).is_some()
    }

    fn expect_end_after(&self, serial: u32) {
        self.time_wait.ending_after(serial).inspect(|record| self.flows.prefetch(&record.key));
    }

    fn release_time_wait(&mut self, record: &TimeWaitRecord) {
        self.remove_flow(&record.key);
        record.claim.inspect(|claim| self.bindings.remove(claim));
    }
}
