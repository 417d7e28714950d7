//! How a call that may wait can end without a result.

use crate::Errno;

/// The requests to call again are not errnos, since a file system can return any of those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallError {
    Errno(Errno),
    /// A signal with `SA_RESTART` ended the wait, or the socket has gained a kernel half: let any
    /// handler run, and call again.
    Restart,
    /// The socket has outlived its daemon: try [`reopen`](super::Handle::revive), and call again.
    Dormant,
}

impl CallError {
    pub const AGAIN: Self = Self::Errno(Errno::AGAIN);

    /// For a caller that will not call again.
    #[inline]
    pub fn errno(self) -> Errno {
        match self {
            Self::Errno(errno) => errno,
            Self::Restart => Errno::INTR,
            Self::Dormant => Errno::NETDOWN,
        }
    }
}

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
