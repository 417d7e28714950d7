//! TCP. This file has a host's tables and timers. A connection is made in [`open`], keeps its state
//! in a [`tcb`], is carried by an [`engine`], and ends in [`close`].

mod calls;
mod close;
mod connection;
mod copy_buffer;
mod engine;
mod gro;
mod input;
mod io;
mod open;
mod output;
mod reclaim;
mod segment;
mod socket;
mod tcb;

use fastsock_session::{Protocol, TcpInfo, TcpState};
use foldhash::HashMap;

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
pub use close::Phase;
use close::{Record, TimeWait};
use engine::Engines;
use gro::Gro;
use open::Cookies;
use reclaim::Reclaim;
use segment::Seq;
use socket::Socket;

/// The most sockets, timers and TIME-WAIT records that one poll sees to, of each.
const BATCH: usize = 256;
/// Timers further off than `FAR` nanoseconds fire together, at steps of `TIMER_GRAIN`, so that a quiet
/// host seldom wakes.
const FAR: u64 = 1 << 24;
const TIMER_GRAIN: u64 = 1 << 20;

/// What the program has said about the socket's end. It only moves on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Intent {
    Use,
    Finish,
    Close,
    Abort,
}

#[derive(Clone, Copy, Debug)]
enum Holder {
    Socket(u32),
    TimeWait(u32),
}

pub struct Tcp {
    sockets: Slab<Socket>,
    tables: Tables,
    gro: Gro,
    reclaim: Reclaim,
    /// The latest time heard of.
    now: Instant,
}

/// All but the sockets, so that one of them can be borrowed beside it.
struct Tables {
    config: TcpConfig,
    flows: HashMap<FlowKey, Holder>,
    bindings: Bindings,
    time_wait: TimeWait,
    timers: TimerWheel,
    ready: ReadyList,
    engines: Engines,
    cookies: Cookies,
    half_open: usize,
    budget: Budget,
    phase: Phase,
}

impl Tcp {
    pub fn new(config: TcpConfig, bindings: Bindings, budget: Budget) -> Self {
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
            budget,
            phase: Phase::Serving,
        };
        let (sockets, gro, reclaim) = (Slab::new(Protocol::Tcp), Gro::new(), Reclaim::new());
        Self { sockets, tables, gro, reclaim, now: Instant::ZERO }
    }

    pub fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    pub fn poll<D: Device>(&mut self, io: &mut Io<D>, sessions: &mut impl Sessions) -> bool {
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
            let turn = self.serve(io, sessions, index);
            worked |= self.tables.ready.end_turn(index, turn);
        }
        self.tables.ready.end_round();
        if self.reclaim.due_at <= io.now {
            self.reclaim();
        }
        worked
    }

    pub fn deadline(&self) -> Instant {
        let Tables { ready, timers, time_wait, .. } = &self.tables;
        match ready.len() {
            0 => timers.deadline().min(time_wait.deadline()).min(self.reclaim.due_at),
            _ => Instant::ZERO,
        }
    }

    pub fn summaries(&self) -> impl Iterator<Item = SocketSummary> {
        let waiting = self.tables.time_wait.iter().map(|record| SocketSummary {
            protocol: Protocol::Tcp,
            state: TcpState::TimeWait,
            local: Some(record.key.local()),
            remote: Some(record.key.remote()),
            tag: None,
            engine: None,
            moved_for: None,
            info: TcpInfo { state: TcpState::TimeWait as u32, ..TcpInfo::default() },
        });
        self.sockets.iter().map(|socket| socket.summary(self.now)).chain(waiting)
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
    #[inline]
    fn arm(&mut self, now: Instant, index: u32, deadline: Instant) {
        let slack = if deadline.nanos_since(now) > FAR { TIMER_GRAIN - 1 } else { 0 };
        self.timers.arm(index, Instant::from_nanos(deadline.as_nanos() | slack));
    }

    /// Whether there is memory for one more connection.
    fn can_admit(&mut self) -> bool {
        self.budget.has_room(0, Need::Admission) && self.flows.try_reserve(1).is_ok()
    }

    fn add_flow(&mut self, key: FlowKey, socket: u32) {
        self.flows.insert(key, Holder::Socket(socket));
        self.bindings.announce(&key, true);
    }

    fn remove_flow(&mut self, key: &FlowKey) {
        if self.flows.remove(key).is_some() {
            self.bindings.announce(key, false);
        }
    }

    fn enter_time_wait<D>(&mut self, io: &mut Io<D>, record: Record) {
        if self.time_wait.is_full() && self.drop_oldest_time_wait() {
            io.count(Counter::TcpTimeWaitEvicted);
        }
        self.flows.insert(record.key, Holder::TimeWait(self.time_wait.push(io.now, record)));
    }

    /// Ends a record early, and returns where its connection stopped sending.
    fn end_time_wait(&mut self, serial: u32) -> Option<Seq> {
        let record = self.time_wait.take(serial)?;
        self.forget(&record);
        Some(record.snd_nxt)
    }

    fn drop_oldest_time_wait(&mut self) -> bool {
        self.time_wait.pop().inspect(|record| self.forget(record)).is_some()
    }

    fn forget(&mut self, record: &Record) {
        self.remove_flow(&record.key);
        record.claim.inspect(|claim| self.bindings.remove(claim));
    }
}
