//! The program's side: sessions with the meaning of sockets.
//!
//! Every call here is made inside [`thread::shielded`], so no signal handler runs in the middle
//! of one, and a blocking call returns before its handler runs.

mod attachment;
mod beacon;
mod bells;
mod datagram;
mod dialling;
mod error;
mod event_set;
pub mod hidden;
mod lending;
mod peers;
mod readiness;
mod revival;
mod setup;
mod sleeper;
mod socket;
mod state;
mod stream;
pub mod thread;
mod tls;
mod vigil;
mod wait;

pub use attachment::{Attachment, Forking, Heir};
pub use beacon::Beacon;
pub use datagram::Datagram;
pub use dialling::AttachError;
pub use error::CallError;
pub use event_set::{EventSet, Registration};
pub use peers::{Peer, PeerListener};
pub use revival::REVIVAL_TICK;
pub use setup::Queues;
pub use sleeper::{MAX_BELLS_PER_SLEEP, Sleeper};
pub use socket::{Handle, Socket};
pub use state::Progress;
pub use stream::Flags;
pub use tls::TlsProfile;
pub use vigil::daemons_lost;
pub use wait::Wait;

use crate::time::{coarse_now_ms, timespec};

/// A panic under one of the process's own locks leaves nothing half done that matters.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
