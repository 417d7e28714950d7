//! Start-up failures, each with one cause and its remedy.

use crate::log;

/// A failure during set-up. Nothing in this crate fails later.
#[derive(Debug, thiserror::Error)]
#[error("{cause}: {remedy}")]
pub struct Error {
    pub cause: String,
    pub remedy: String,
}

impl Error {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into() }
    }

    /// An error that quotes DPDK's own message, for a failure that we cannot explain better.
    pub(crate) fn unexplained(what: &str, errno: i32) -> Self {
        Self::quoting(what, &log::first_error(errno))
    }

    pub(crate) fn quoting(what: &str, reason: &str) -> Self {
        Self::new(format!("{what} ({reason})"), "set FASTSOCK_LOG=debug to see DPDK's log")
    }
}

/// Turns DPDK's negative errno into an error about `what`.
pub(crate) fn check(result: i32, what: impl FnOnce() -> String) -> Result<(), Error> {
    if result < 0 { Err(Error::unexplained(&what(), -result)) } else { Ok(()) }
}
