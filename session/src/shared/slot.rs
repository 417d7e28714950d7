//! A slot: one session's shared state. Its fields are grouped by who writes them, so that few cache
//! lines move between CPUs.
//!
//! A slot's queues and locks outlive its sessions: the next session carries on at the same
//! positions, with the same warm chunks. The stack resets the rest before it frees the slot.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use super::fifo::ProducerWords;
use super::lock::Lock;
use super::option_values::OptionValues;
use super::records::AddressCell;
use super::watchers::LowWatchers;
use crate::prefetch::{Access, prefetch};
use crate::wake::SleepFlag;
use crate::{Errno, Options, Protocol};

/// The flags in [`StackLine::status`], by which the stack reports a session's state.
pub mod status {
    pub const BOUND: u32 = 1 << 0;
    pub const LISTENING: u32 = 1 << 1;
    pub const CONNECTED: u32 = 1 << 2;
    pub const PEER_FINISHED: u32 = 1 << 3;
    pub const SEND_FINISHED: u32 = 1 << 4;
    pub const FAILED: u32 = 1 << 5;
    /// The peer has taken enough of the send queue for it to get a larger share of memory.
    pub const DRAINING: u32 = 1 << 6;
    /// The slot's `local` has the address that `bind` asked for, but the socket has no port.
    pub const ADDRESSED: u32 = 1 << 7;
    /// The slot's `error_slot` is valid.
    pub const HAS_ERROR_QUEUE: u32 = 1 << 8;
    /// The bits from here up count events that change no flag, such as a second ICMP error.
    pub const EVENT_COUNT_UNIT: u32 = 1 << 10;
}

/// The flags in [`AppLine::requests`], by which the application asks for something without waiting
/// for an answer.
pub mod request {
    pub const SHUT_WRITE: u32 = 1 << 0;
    /// Wake whoever watches the session, so that they look at it again.
    pub const SIGNAL: u32 = 1 << 1;
    pub const OPTIONS_CHANGED: u32 = 1 << 2;
    /// Give up a connection that is not yet established.
    pub const STOP_CONNECTING: u32 = 1 << 3;
    /// Both directions are shut down, so further data draws a reset.
    pub const REFUSE_DATA: u32 = 1 << 4;
    /// A call has given up on a lock that another process holds. Report an event in a moment, so that
    /// the call is tried again.
    pub const REMIND: u32 = 1 << 5;
    /// A write found the pool empty.
    pub const AWAIT_MEMORY: u32 = 1 << 6;
    /// Send what is queued now, whatever a cork or Nagle's algorithm would hold back.
    pub const PUSH: u32 = 1 << 7;
    /// Like `SIGNAL`, and count an event, so that edge-triggered watchers report it too.
    pub const EVENT: u32 = 1 << 8;
}

/// The flags in [`AppLine::write_marks`].
pub mod write_marks {
    /// The last write had `MSG_MORE`.
    pub const MORE: u16 = 1 << 0;
    /// Some write has had `MSG_EOR`, so the session's `record_ends` are in use.
    pub const RECORDS: u16 = 1 << 1;
    /// Some write has had `MSG_MORE`.
    pub const HAD_MORE: u16 = 1 << 2;
}

/// The values of [`AppLine::wants_space`]: what a writer is waiting for.
pub mod wants {
    pub const NOTHING: u32 = 0;
    pub const ROOM: u32 = 1;
    /// The socket is not writable until the stack says so, however short its queue is.
    pub const MEMORY: u32 = 2;
}

/// How a session has lost a holder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Released {
    /// The holder died, perhaps before it had finished opening or accepting the session.
    Abruptly = 1,
    Cleanly,
    /// Cleanly, and the tally was then zero.
    ByLastHolder,
}

/// The flags in [`OwnLine::kind`], which hold the socket state that the application's processes
/// share.
pub mod kind {
    pub const UDP: u32 = 1 << 0;
    pub const IPV6: u32 = 1 << 1;
    pub const NONBLOCKING: u32 = 1 << 2;
    /// A TCP connection was asked for, or was accepted.
    pub const DIALLED: u32 = 1 << 3;
    /// `connect` or `accept` has returned the connection's outcome to the program.
    pub const ANNOUNCED: u32 = 1 << 4;
    pub const READ_SHUT: u32 = 1 << 5;
    pub const WRITE_SHUT: u32 = 1 << 6;
    /// The socket uses its `tls_profile` when it listens or connects.
    pub const TLS: u32 = 1 << 7;
    /// The program bound the socket to an address other than the wildcard.
    pub const NAMED: u32 = 1 << 8;
}

/// An operation that the stack answers. A slot has at most one outstanding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Bind = 1,
    Listen,
    Connect,
    /// Drops the peer or stops listening. The socket may stay bound.
    Disconnect,
    /// Answers with a `TcpInfo`.
    Describe,
    /// Binds to the slot's `local` and connects in one step, so that no other peer's datagram gets
    /// in between.
    BindAndConnect,
    /// Gives a socket that has no port an ephemeral one, at any address that it is bound to.
    TakePort,
    /// Does nothing. Its answer shows that earlier requests have been served.
    Sync,
    /// Takes a `DatagramHeader`, and answers with the MTU of that datagram's path. If the datagram is
    /// too long, the error queue gets an entry.
    CheckPath,
    /// These two take a `MembershipRecord`.
    Join,
    Leave,
}

impl Command {
    pub fn from_code(code: u16) -> Option<Self> {
        use Command::*;
        let all = [Bind, Listen, Connect, Disconnect, Describe, BindAndConnect];
        all.into_iter()
            .chain([TakePort, Sync, CheckPath, Join, Leave])
            .find(|&it| it as u16 == code)
    }
}

/// A CPU fetches the lines next to the one that it misses, so the rarely used options lie
/// between `own` and all that the lcore reads.
#[repr(C, align(128))]
pub struct Slot {
    pub stack: StackLine,
    pub app: AppLine,
    pub watchers: Watchers,
    /// The application sets options. The stack copies a listener's to an accepted session, and
    /// records how far it has grown the buffers.
    pub options: OptionValues,
    /// The slot whose receive queue is this session's error queue. The stack writes this and the next
    /// four.
    pub error_slot: AtomicU32,
    /// Counts the times that the stack has found one of this socket's paths to have a lower MTU.
    pub path_changes: AtomicU32,
    /// The position up to which the send queue has been sent, while `TCP_NOTSENT_LOWAT` is set.
    pub sent_to: AtomicU32,
    /// The number of datagrams that found the receive queue full.
    pub drops: AtomicU32,
    /// When a stream's last bytes arrived, in nanoseconds since 1970, while timestamps are asked for.
    pub arrived_at: AtomicU64,
    pub own: OwnLine,
    /// The stack writes the two addresses. The application writes `local` only as an argument of
    /// `BindAndConnect`.
    pub local: AddressCell,
    pub remote: AddressCell,
    /// The address for `Bind` or `Connect`. The application writes it.
    pub argument: AddressCell,
}

/// The cache line that the stack writes.
#[repr(C, align(64))]
pub struct StackLine {
    pub(super) receive: ProducerWords,
    pub(super) send_head: AtomicU64,
    /// How many sessions have ended in this slot.
    pub generation: AtomicU64,
    pub status: AtomicU32,
    /// An errno that has yet to be reported. The application clears it as it reports it.
    pub error: AtomicU32,
    /// Counts the times that the send queue became writable after `wants_space` was set.
    pub space_events: AtomicU32,
    /// Set while the stack waits for room in the receive queue, so that the reader notifies it.
    pub wants_room: AtomicU16,
    pub command_errno: AtomicU16,
    /// Equals `commands_issued` once the last command's result is in `command_errno`.
    pub commands_done: AtomicU32,
    /// When the oldest unread event came, by a wrapping clock. Epoll reports sessions in this order.
    pub event_order: AtomicU32,
}

/// The cache line that the application writes.
#[repr(C, align(64))]
pub struct AppLine {
    pub(super) send: ProducerWords,
    pub(super) receive_head: AtomicU64,
    /// Four times the latest generation of this slot that has lost a holder, plus how: a [`Released`].
    released: AtomicU64,
    /// [`request`] flags. The stack clears them as it acts on them.
    pub requests: AtomicU32,
    /// One of [`wants`], set while the application waits to write. The stack clears it.
    pub wants_space: AtomicU32,
    pub commands_issued: AtomicU32,
    pub command: AtomicU16,
    pub write_marks: AtomicU16,
    /// The accept queue's length, for `Listen`.
    pub backlog: AtomicU32,
    /// When the slot entered the inbox, by a wrapping count. The lcore serves slots in this order.
    pub request_order: AtomicU32,
}

const _: () = assert!(
    size_of::<StackLine>() == 64 && size_of::<AppLine>() == 64 && size_of::<Watchers>() == 64
);

/// Whom to wake when the session changes. The application adds watchers, and the stack removes a
/// sleeper as it wakes it. A stale entry costs only a needless wake-up.
#[repr(C, align(64))]
pub struct Watchers {
    pub(super) event_sets: LowWatchers,
    pub(super) waiters: LowWatchers,
    /// The futex of the threads that wait on this session alone.
    pub futex: SleepFlag,
}

/// The cache line that the application keeps for itself. An lcore uses it only to set up a socket
/// or its error queue.
#[repr(C, align(64))]
pub struct OwnLine {
    pub kind: AtomicU32,
    pub send_lock: Lock,
    pub receive_lock: Lock,
    pub command_lock: Lock,
    pub tls_profile: AtomicU32,
    /// For a socket that was reopened after a restart, identifies the socket that it replaces.
    /// Otherwise it is 0.
    pub origin: AtomicU64,
    /// The number of `MSG_ZEROCOPY` sends in the high half, and in the low half how many of their
    /// completions the program has read.
    pub zerocopy: AtomicU64,
    /// When the last datagram that was read had arrived: 0 if there is none, and 1 if that is unknown.
    pub last_arrival: AtomicU64,
    /// The next datagram's number for `SOF_TIMESTAMPING_OPT_ID`, or the number of `MSG_EOR` writes.
    pub serial: AtomicU32,
    /// The position in the error queue up to which `SO_ERROR` has reported.
    pub errors_reported: AtomicU32,
}

const _: () = assert!(size_of::<OwnLine>() == 64 && size_of::<Slot>() == 640);

impl OwnLine {
    /// Starts a new session, of this [`kind`].
    #[inline]
    pub(crate) fn begin(&self, kind: u32) {
        for word in [&self.origin, &self.zerocopy, &self.last_arrival] {
            word.store(0, Relaxed);
        }
        self.serial.store(0, Relaxed);
        self.kind.store(kind, Release);
    }
}

impl Slot {
    /// Prefetches what a program uses as it opens or accepts a session. The other lines stay where they
    /// are, or each side would keep fetching them from the other.
    #[inline]
    pub(crate) fn prefetch_for_holder(&self) {
        prefetch(&self.own, Access::Write);
        prefetch(&self.app, Access::Write);
        prefetch(&self.watchers, Access::Write);
        prefetch(&self.stack, Access::Read);
        self.options.prefetch(Access::Read);
    }

    /// Prefetches what the stack uses for any request.
    #[inline]
    pub fn prefetch_for_request(&self) {
        prefetch(&self.app, Access::Read);
        prefetch(&self.stack, Access::Write);
        self.options.prefetch(Access::Read);
    }

    /// Prefetches what the stack also uses as it opens a session.
    #[inline]
    pub fn prefetch_for_opening(&self) {
        prefetch(&self.remote, Access::Write);
        prefetch(&self.watchers, Access::Read);
    }

    /// Prefetches what `reset` and its caller write.
    #[inline]
    pub fn prefetch_for_reset(&self) {
        prefetch(&self.app, Access::Write);
        prefetch(&self.watchers, Access::Write);
        self.options.prefetch(Access::Write);
    }

    #[inline]
    pub fn protocol(&self) -> Protocol {
        if self.own.kind.load(Relaxed) & kind::UDP == 0 { Protocol::Tcp } else { Protocol::Udp }
    }

    pub fn tls_profile(&self) -> Option<u32> {
        let wants_tls = self.own.kind.load(Relaxed) & (kind::TLS | kind::UDP) == kind::TLS;
        wants_tls.then(|| self.own.tls_profile.load(Relaxed))
    }

    /// The options to give the host. `peer` is the address that the socket is about to connect to,
    /// if any.
    pub fn options_for_stack(&self, peer: Option<SocketAddr>) -> Options {
        let is_connected = self.stack.status.load(Relaxed) & status::CONNECTED != 0;
        let peer = peer.or_else(|| is_connected.then(|| self.remote.load()));
        let is_ipv6 = || self.own.kind.load(Relaxed) & kind::IPV6 != 0;
        self.options.for_stack(peer.map_or_else(is_ipv6, |peer| peer.is_ipv6()), peer)
    }

    pub fn set_error(&self, error: Errno) {
        self.stack.error.store(error.raw_os_error().unsigned_abs(), Release);
    }

    /// Records that the session of this generation has lost a holder.
    #[inline]
    pub fn note_release(&self, generation: u64, how: Released) {
        self.app.released.fetch_max(generation.wrapping_mul(4).wrapping_add(how as u64), SeqCst);
    }

    /// How the session of this generation has lost a holder, if it has.
    #[inline]
    pub fn release(&self, generation: u64) -> Option<Released> {
        match self.app.released.load(SeqCst).wrapping_sub(generation.wrapping_mul(4)) {
            1 => Some(Released::Abruptly),
            2 => Some(Released::Cleanly),
            3 => Some(Released::ByLastHolder),
            _ => None,
        }
    }

    /// Readies the slot for its next session. The caller must empty its sets of watchers.
    pub fn reset(&self, generation: u64) {
        let (stack, app) = (&self.stack, &self.app);
        for word in [&stack.status, &stack.error, &app.requests, &app.wants_space] {
            word.store(0, Relaxed);
        }
        stack.commands_done.store(app.commands_issued.load(Relaxed), Relaxed);
        stack.wants_room.store(0, Relaxed);
        app.write_marks.store(0, Relaxed);
        self.options.clear();
        stack.generation.store(generation, Release);
    }
}
