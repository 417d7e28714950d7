//! The layout of a segment's tables, and who writes each. The segment is sparse: only pages that
//! are touched take memory.

use std::sync::atomic::{AtomicU32, AtomicU64};

use super::limits::{
    CHUNKS, MAX_EVENT_SETS, MAX_LCORES, MAX_PROCESSES, MAX_SLOTS, MAX_WAKE_SOCKETS,
};
use super::lock::Lock;
use super::routes::SharedRoutes;
use super::shared_pool::SharedPool;
use super::slot::{Slot, WakeSockets};
use crate::wake::{Inbox, Mask, ReadySet, SleepFlag};

/// Must be raised whenever the layout or the control messages change.
pub const LAYOUT_VERSION: u32 = 6;

/// Why a socket was left to the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelReason {
    Loopback,
    NoRoute,
    ForeignAddress,
    UnsupportedOption,
    KernelAddress,
}

impl KernelReason {
    pub const ALL: [Self; 5] = [
        Self::Loopback,
        Self::NoRoute,
        Self::ForeignAddress,
        Self::UnsupportedOption,
        Self::KernelAddress,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Loopback => "loopback",
            Self::NoRoute => "no_route",
            Self::ForeignAddress => "foreign_address",
            Self::UnsupportedOption => "unsupported_option",
            Self::KernelAddress => "kernel_address",
        }
    }
}

/// The start of a segment. The chunks follow it.
#[repr(C)]
pub struct Shared {
    /// The number of sockets left to the kernel for each reason. The application writes it.
    pub kernel_sockets: [AtomicU64; KernelReason::ALL.len()],
    /// The number of connections accepted and datagrams moved by the kernel half of a wildcard
    /// socket. The application writes it.
    pub kernel_half_uses: AtomicU64,
    /// The number of sends refused for lack of queue memory. The application writes it.
    pub sends_refused: AtomicU64,
    /// A process holds this while it looks for a listener from an earlier daemon, or reopens it.
    /// The daemon never takes it.
    pub revival_lock: Lock,
    /// For each lcore, the sessions that it should look at. The application adds to an inbox and
    /// the lcore drains it. The lcore also adds sessions that it must look at again.
    pub inboxes: [Inbox; MAX_LCORES],
    /// Which of the application's own (even) slots are taken. The application sets a bit, and the
    /// lcore clears it when the session has ended.
    pub opened: Mask<{ MAX_SLOTS / 2 / 64 }>,
    /// Which event sets are in use. The application sets and clears the bits, and the lcores clear
    /// those of a process that has died.
    pub event_sets_taken: Mask<{ MAX_EVENT_SETS / 64 }>,
    /// The process that took each event set, so that the set can be freed when that process dies.
    /// It has the same writers as `event_sets_taken`.
    pub event_set_owners: [AtomicU32; MAX_EVENT_SETS],
    /// A thread arms its wake socket's flag before it sleeps. The lcore that wakes it disarms the
    /// flag, or else the thread does.
    pub wake_sockets: [WakeSocket; MAX_WAKE_SOCKETS],
    /// The application's processes, by [`Owner::index`](super::Owner::index).
    pub processes: [Process; MAX_PROCESSES],
    /// For each process, the sessions that it holds. A session closes when no process or token
    /// holds it. Each process writes its own mask; the lcores copy it at a fork and clear it at
    /// death.
    pub held: [Mask<{ MAX_SLOTS / 64 }>; MAX_PROCESSES],
    pub event_sets: [SharedEventSet; MAX_EVENT_SETS],
    /// The destinations to which the host has a route. The daemon writes this and the next two.
    pub routes: SharedRoutes,
    /// The host's own addresses, each as a host route.
    pub addresses: SharedRoutes,
    /// The host's own addresses, each with its prefix length.
    pub subnets: SharedRoutes,
    /// The application's chunk pool. The daemon writes only its limit.
    pub send_pool: SharedPool,
    /// For each chunk of a send queue, the next in its chain. The application writes it.
    pub(super) send_links: [AtomicU32; CHUNKS],
    /// For each chunk of a receive queue, the next in its chain. The lcores write it.
    pub(super) receive_links: [AtomicU32; CHUNKS],
    /// One for each session. See [`Slot`] for who writes which part.
    pub(super) slots: [Slot; MAX_SLOTS],
}

#[repr(C)]
pub struct Process {
    /// The process's `Owner`, or 0 once the daemon has seen it die. The lcores write it.
    pub life: AtomicU32,
    /// The process writes this itself, so it is for display only.
    pub pid: AtomicU32,
}

/// The sleep flag of a wake socket: a socket pair on which the daemon wakes a thread that waits for
/// kernel descriptors too.
#[repr(C, align(64))]
pub struct WakeSocket(pub SleepFlag);

/// The shared half of an epoll instance.
#[repr(C)]
pub struct SharedEventSet {
    /// The wake sockets of the threads that sleep on this set. Threads add theirs, and the lcore
    /// that wakes them removes them.
    pub sleepers: WakeSockets,
    /// The sessions that have had an event. The lcores add them, and the application drains the
    /// set.
    pub ready: ReadySet,
}
