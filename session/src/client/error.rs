//! The error type of calls that may block.

use std::fmt;

use crate::Errno;

/// Why a call has no result. The two requests to retry are not encoded as errnos, because a call
/// that involves a file can fail with any errno.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallError {
    Errno(Errno),
    /// A signal with `SA_RESTART` ended the wait, or the socket has gained a kernel half. The
    /// caller should let any handler run, and then retry.
    Restart,
    /// The socket's daemon has died. The caller should try [`reopen`](super::Handle::reopen), and
    /// then retry.
    Dormant,
}

impl CallError {
    pub const AGAIN: Self = Self::Errno(Errno::AGAIN);

    /// The errno to report if the caller is not going to retry.
    #[inline]
    pub fn errno(self) -> Errno {
        match self {
            Self::Errno(errno) => errno,
            Self::Restart => Errno::INTR,
            Self::Dormant => Errno::NETDOWN,
        }
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.errno().fmt(f)
    }
}

impl std::error::Error for CallError {}

impl From<Errno> for CallError {
    #[inline]
    fn from(errno: Errno) -> Self {
        Self::Errno(errno)
    }
}

impl From<CallError> for std::io::Error {
    fn from(error: CallError) -> Self {
        error.errno().into()
    }
}
