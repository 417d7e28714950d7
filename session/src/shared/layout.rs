//! The layout of a segment's header and of its tables' items, and who writes each.

use std::sync::atomic::{AtomicU32, AtomicU64};

use super::chunk_states::{ChunkStates, Usage};
use super::claims::Claims;
use super::limits::{MAX_LCORES, MAX_PROCESSES, MAX_SLOTS, MAX_WATCHERS};
use super::lock::Lock;
use super::notices::{KernelReason, Notices};
use super::routes::SharedRoutes;
use super::watchers::{HighWatchers, LowWatchers, WatcherSet};
use crate::wake::{Inbox, Mask, ReadySet, SleepFlag};

/// Must be raised whenever the layout or the control messages change.
pub const LAYOUT_VERSION: u32 = 10;

/// The start of a segment, which every process maps. The tables follow it.
#[repr(C, align(4096))]
pub struct Header {
    /// The number of sockets left to the kernel for each reason. The application writes it.
    pub kernel_sockets: [AtomicU64; KernelReason::ALL.len()],
    /// The number of connections accepted and datagrams moved by the kernel half of a wildcard
    /// socket. The application writes it.
    pub kernel_half_uses: AtomicU64,
    pub notices: Notices,
    /// A process holds this while it uses the table of memberships. The daemon never takes it.
    pub(crate) memberships_lock: Lock,
    /// One more than the highest entry of that table that has been used.
    pub(crate) memberships_end: AtomicU32,
    /// A process holds this while it looks for a listener from an earlier daemon, or reopens it.
    /// The daemon never takes it.
    pub revival_lock: Lock,
    /// One more than the highest slot that a process has ever held.
    pub(crate) slots_end: AtomicU32,
    /// Counts the processes that have been added, so that each gets a new `Owner`.
    pub(super) process_serial: AtomicU32,
    /// The number of chunks that the send queues may use. The daemon writes it.
    pub(super) send_chunks: AtomicU32,
    pub(super) send_usage: Usage,
    pub(super) accept_usage: Usage,
    pub(super) receive_usage: [Usage; MAX_LCORES],
    /// Which of the application's own (even) slots are taken. The application sets a bit, and the
    /// lcore clears it when the session has ended.
    pub opened: Mask<{ MAX_SLOTS / 2 / 64 }>,
    /// The `Owner` of each process, or 0 once the daemon has seen it die.
    pub(super) processes: [AtomicU32; MAX_PROCESSES],
    /// Which entries of `processes` are taken. A child's is in its parent's name until the daemon
    /// has heard of the fork.
    pub process_claims: Claims<MAX_PROCESSES>,
    pub event_set_claims: Claims<MAX_WATCHERS>,
    pub waiter_claims: Claims<MAX_WATCHERS>,
    /// The destinations to which the host has a route. The daemon writes this and the next two.
    pub routes: SharedRoutes,
    /// The host's own addresses, each as a host route.
    pub addresses: SharedRoutes,
    /// The host's own addresses, each with its prefix length.
    pub subnets: SharedRoutes,
    /// The daemon changes this whenever the host's [`Network`](crate::network::Network) changes.
    pub network_version: AtomicU32,
    /// Set if the lcore that last woke a thread had no time to spare.
    pub is_waker_saturated: AtomicU32,
    /// The application writes this, and so does the daemon when it takes unused chunks back.
    pub(super) send_states: ChunkStates,
    /// The daemon writes this.
    pub(super) receive_states: ChunkStates,
}

/// The sessions that one lcore should look at. The application adds to the inbox and the lcore
/// drains it. The daemon also adds sessions that the lcore must look at again.
#[repr(C, align(4096))]
pub(super) struct LcoreInbox(pub Inbox);

/// A thread that sleeps on several sessions, or is one of several that wait to take from one.
#[repr(C, align(64))]
pub struct Waiter {
    /// The thread arms it before it sleeps. The lcore that wakes it disarms it, or else the thread
    /// does.
    pub flag: SleepFlag,
    /// Set while the thread sleeps on its wake socket. Otherwise `flag` serves as a futex.
    pub uses_socket: AtomicU32,
    /// One more than the slot from which the thread will take one connection or datagram, or 0.
    /// Only as many such threads are woken as there are things to take.
    pub takes_from: AtomicU32,
}

/// The shared half of an epoll instance.
#[repr(C, align(4096))]
pub struct SharedEventSet {
    low_sleepers: LowWatchers,
    /// The sessions that have had an event. The lcores add them, and the application drains the
    /// set.
    pub ready: ReadySet,
    high_sleepers: HighWatchers,
}

impl SharedEventSet {
    /// The waiters that sleep on this set. Threads add theirs, and the lcore that wakes them removes
    /// them.
    #[inline]
    pub fn sleepers<'a>(&'a self) -> WatcherSet<'a, impl Fn() -> Option<&'a HighWatchers>> {
        WatcherSet::new(&self.low_sleepers, || Some(&self.high_sleepers))
    }
}
