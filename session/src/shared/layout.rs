//! What lies where in a segment. It is sparse: only pages that are touched take memory.

use std::sync::atomic::{AtomicU32, AtomicU64};

use super::limits::{
    CHUNKS, MAX_EVENT_SETS, MAX_LCORES, MAX_PROCESSES, MAX_SLOTS, MAX_WAKE_SOCKETS,
};
use super::lock::Lock;
use super::routes::SharedRoutes;
use super::shared_pool::SharedPool;
use super::slot::{Slot, WakeSockets};
use crate::wake::{Inbox, Mask, ReadySet, SleepFlag};

/// Changes whenever the layout or the control messages do.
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

#[repr(C)]
pub struct Shared {
    pub kernel_sockets: [AtomicU64; KernelReason::ALL.len()],
    /// Connections accepted and datagrams moved by the kernel's half of a wildcard socket.
    pub kernel_half_uses: AtomicU64,
    /// For lack of queue memory.
    pub sends_refused: AtomicU64,
    /// Held while a listener from an earlier daemon is looked for or opened again.
    pub revival_lock: Lock,
    /// For each lcore, the sessions that it should look at.
    pub inboxes: [Inbox; MAX_LCORES],
    /// Which of the application's own slots are taken. It sets a bit; the stack clears it.
    pub opened: Mask<{ MAX_SLOTS / 2 / 64 }>,
    pub event_sets_taken: Mask<{ MAX_EVENT_SETS / 64 }>,
    /// Who took each event set, so that it can be freed when that process dies.
    pub event_set_owners: [AtomicU32; MAX_EVENT_SETS],
    pub wake_sockets: [WakeSocket; MAX_WAKE_SOCKETS],
    pub processes: [Process; MAX_PROCESSES],
    /// For each process, the sessions that it holds. A session closes when none does.
    pub held: [Mask<{ MAX_SLOTS / 64 }>; MAX_PROCESSES],
    pub event_sets: [SharedEventSet; MAX_EVENT_SETS],
    pub routes: SharedRoutes,
    /// The host's own, each as a route to itself.
    pub addresses: SharedRoutes,
    /// The same, each with its prefix length.
    pub subnets: SharedRoutes,
    pub send_pool: SharedPool,
    pub(super) send_links: [AtomicU32; CHUNKS],
    pub(super) receive_links: [AtomicU32; CHUNKS],
    pub(super) slots: [Slot; MAX_SLOTS],
}

#[repr(C)]
pub struct Process {
    /// Its `Owner`, or 0 once the daemon has seen it die.
    pub life: AtomicU32,
    /// For display only.
    pub pid: AtomicU32,
}

/// Stands for a socket pair on which the daemon wakes a thread that also waits for the kernel.
#[repr(C, align(64))]
pub struct WakeSocket(pub SleepFlag);

/// The shared half of an epoll instance.
#[repr(C)]
pub struct SharedEventSet {
    pub sleepers: WakeSockets,
    pub ready: ReadySet,
}
