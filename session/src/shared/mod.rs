//! The segment: the memory that one application shares with the daemon.
//!
//! A segment holds a header (`layout.rs`) and the tables that `segment.rs` lists, among them a slot for
//! each session and the chunks that hold the queued bytes. Who writes what:
//!
//! | Part | The application writes | The daemon writes |
//! |---|---|---|
//! | Send queue | Bytes, chunk links and the tail | The head |
//! | Receive queue | The head | Bytes, chunk links and the tail |
//! | Accept queue (a listener's receive queue) | The head | [`AcceptRecord`]s and the tail |
//! | Error queue (the receive queue of a second slot) | The head | [`ErrorHeader`]s, bytes and the tail |
//! | Rest of a [`Slot`] | Commands, requests, options, locks | Status, answers, addresses |
//! | Inboxes | Adds slots that need attention | Takes them |
//! | Event sets | Takes ready slots | Adds them |
//! | Sleep flags | Arms its own, disarms the lcores' | Arms its own, disarms the threads' |
//! | Processes and their holds | Its own and its new children's | Those of the dead |
//! | Routes | Nothing | Everything |
//!
//! `layout.rs` and `slot.rs` give the details for each field, and [`crate::wake`] describes the
//! wake-up protocol. Each update takes effect with one store, so a process that dies at any point
//! leaves a consistent state.
//!
//! Nothing enforces the table: the application can write the whole segment. So the daemon reaches
//! it only through atomics and raw copies, checks every index, and bounds every loop. An
//! application that corrupts its segment harms only itself.

mod chunk_states;
#[cfg(not(loom))]
mod claims;
#[cfg(not(loom))]
mod details;
mod fifo;
#[cfg(not(loom))]
mod holds;
#[cfg(not(loom))]
mod layout;
mod limits;
mod lock;
#[cfg(not(loom))]
mod notices;
#[cfg(not(loom))]
mod option_values;
#[cfg(not(loom))]
mod options;
mod pool;
#[cfg(not(loom))]
mod processes;
#[cfg(not(loom))]
mod queue_memory;
#[cfg(not(loom))]
mod records;
#[cfg(not(loom))]
mod routes;
#[cfg_attr(loom, path = "loom_segment.rs")]
mod segment;
#[cfg(not(loom))]
mod slot;
mod slot_id;
#[cfg_attr(loom, allow(dead_code, unreachable_pub))]
mod table;
#[cfg(not(loom))]
mod watchers;

pub use fifo::{
    CHUNK_SIZE, ChunkSource, Cursor, Fifo, Footprint, Parts, Sink, Source, Span, Uncached,
    WriteAhead, copy,
};
pub use limits::*;
pub use lock::{Lock, LockGuard, Owner};
pub use pool::{DRAINING_AFTER, MIN_SHARE, Pool};
pub use segment::Segment;
pub use slot_id::SlotId;
#[cfg(not(loom))]
pub(crate) use table::{Backing, Mapping, Table};
#[cfg(not(loom))]
pub use {
    claims::Claims,
    details::{Details, Exchange, ValueCell},
    holds::{HoldChange, Holds, Tally},
    layout::*,
    notices::{KernelReason, Notice, Notices},
    option_values::OptionValues,
    options::{Opt, Scope},
    records::{
        AcceptRecord, AddressCell, DatagramHeader, ErrorHeader, MAX_DATAGRAM, MembershipRecord,
    },
    routes::SharedRoutes,
    slot::{Command, Released, Slot, kind, request, status, wants, write_marks},
    watchers::{HighWatchers, WatcherSet},
};
