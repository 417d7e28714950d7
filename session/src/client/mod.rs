//! The program's side: sessions with the meaning of sockets.
//!
//! Every call here is made inside [`thread::with_signals_deferred`], so no signal handler runs in the middle
//! of one, and a blocking call returns before its handler runs.

mod attachment;
mod datagram;
mod discovery;
mod error;
mod event_set;
pub mod hidden_fd;
mod pollable_fd;
mod readiness;
mod reconnect;
mod reopen;
mod setup;
mod sleeper;
mod socket;
mod state;
mod stream;
pub mod thread;
mod tls;
mod udp_accept;
mod wait;
mod wake_sockets;
mod zero_copy;

pub use discovery::AttachError;
pub use pollable_fd::PollableFd;
pub use reconnect::daemons_lost;
pub use reopen::REOPEN_TICK;
pub use udp_accept::{Peer, PeerListener};

use crate::time::{coarse_now_ms, timespec};
pub use attachment::{Attachment, ChildAttachment, Forking};
pub use datagram::Datagram;
pub use error::CallError;
pub use event_set::{EventSet, Registration};
pub use setup::Queues;
pub use sleeper::{Sleeper, WAKE_SOCKETS_PER_SLEEP};
pub use socket::{Handle, Socket};
pub use state::Progress;
pub use stream::Flags;
pub use tls::TlsProfile;
pub use wait::Wait;

/// A panic under one of the process's own locks leaves nothing half done that matters.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
