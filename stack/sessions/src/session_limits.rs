//! The limits that the control server and the lcores enforce, which a reload may change.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use fastsock_protocols::limits::Limits;

/// The fields are those of [`Limits`].
#[derive(Default)]
pub(crate) struct SessionLimits {
    sessions: AtomicUsize,
    application_memory: AtomicUsize,
    control_connections: AtomicUsize,
}

impl SessionLimits {
    pub(crate) fn set(&self, limits: &Limits) {
        self.sessions.store(limits.sessions, Relaxed);
        self.application_memory.store(limits.application_memory, Relaxed);
        self.control_connections.store(limits.control_connections, Relaxed);
    }

    pub(crate) fn sessions(&self) -> usize {
        self.sessions.load(Relaxed)
    }

    pub(crate) fn application_memory(&self) -> usize {
        self.application_memory.load(Relaxed)
    }

    pub(crate) fn control_connections(&self) -> usize {
        self.control_connections.load(Relaxed)
    }
}
