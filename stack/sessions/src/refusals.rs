//! Counting and logging the times that a program is refused at a limit, or refused an option.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastsock_session::Errno;
use fastsock_session::control::FullTable;
use fastsock_session::shared::Notice;
use parking_lot::Mutex;

#[derive(Clone, Copy)]
pub(crate) enum Refusal {
    Sessions,
    UserSessions,
    ControlConnections,
    Descriptors,
    Applications,
    Table(FullTable),
}

/// The counters' names and the log's messages, in the order of [`Refusal::index`].
const REFUSALS: [(&str, &str); 9] = [
    ("app_sessions_exhausted", "a socket is refused: raise `limits.sessions`"),
    (
        "app_user_sessions_exhausted",
        "a socket is refused, to leave some for other users: raise `limits.sessions`",
    ),
    (
        "app_control_connections_exhausted",
        "a user's programs hold too many of the daemon's descriptors: raise \
         `limits.control_connections`",
    ),
    (
        "app_daemon_descriptors_exhausted",
        "the daemon has no descriptor left: raise its `ulimit -n`",
    ),
    ("app_applications_exhausted", "8,192 applications are attached, which is the most: end some"),
    (
        "app_processes_exhausted",
        "a child has lost its sockets, since its application has 16,383 processes: start fewer",
    ),
    ("app_event_sets_exhausted", "an application has 16,384 epoll instances: make fewer"),
    ("app_waiters_exhausted", "an application has 16,384 waiting threads, so others must poll"),
    ("app_slots_exhausted", "an application has opened 131,072 sockets: close some"),
];

impl Refusal {
    fn index(self) -> usize {
        match self {
            Self::Sessions => 0,
            Self::UserSessions => 1,
            Self::ControlConnections => 2,
            Self::Descriptors => 3,
            Self::Applications => 4,
            Self::Table(table) => 5 + table as usize,
        }
    }
}

/// The counts of all lcores and of the control server.
#[derive(Default)]
pub(crate) struct Refusals {
    counts: [AtomicU64; REFUSALS.len()],
    /// The notices that have been logged, each with its program.
    logged: Mutex<HashSet<(u32, String)>>,
}

impl Refusals {
    /// Counts a refusal, and logs the first, the tenth, the hundredth and so on. Returns the error
    /// for a request to the control server.
    #[cold]
    pub(crate) fn note(&self, refusal: Refusal) -> Errno {
        let (name, message) = REFUSALS[refusal.index()];
        let count = self.counts[refusal.index()].fetch_add(1, Relaxed) + 1;
        if count == 10u64.pow(count.ilog10()) {
            tracing::warn!("{message} ({name}: {count})");
        }
        Errno::USERS
    }

    /// Logs a notice once for each program, however often that is started.
    pub(crate) fn log_notice(&self, program: String, notice: Notice) {
        /// No more are logged, so that a program cannot fill the log.
        const MOST: usize = 4096;
        let mut logged = self.logged.lock();
        if logged.len() < MOST && logged.insert((notice.number(), program.clone())) {
            tracing::warn!("{}: {notice}", program.escape_debug());
        }
    }

    pub(crate) fn counters(&self) -> Vec<(&'static str, u64)> {
        REFUSALS
            .iter()
            .zip(&self.counts)
            .map(|((name, _), count)| (*name, count.load(Relaxed)))
            .collect()
    }
}
