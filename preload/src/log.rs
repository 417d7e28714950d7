//! The shim's messages on standard error.

use std::fmt::Display;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::abi::raw_syscall::borrow_fd;

/// Prints a line with a single write. It takes no lock, since a fork could leave one held.
pub(crate) fn print_line(message: impl Display) {
    let _ = StandardError::put(format!("fastsock: {message}\n").as_bytes());
}

struct StandardError;

impl StandardError {
    fn put(bytes: &[u8]) -> std::io::Result<usize> {
        Ok(rustix::io::write(borrow_fd(libc::STDERR_FILENO), bytes)?)
    }
}

impl std::io::Write for StandardError {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        Self::put(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Sets up logging with the filter from `FASTSOCK_LOG`. Returns whether warnings are enabled.
pub(crate) fn start(filter: &str) -> bool {
    match filter.parse::<Targets>() {
        _ if filter.is_empty() => true,
        Ok(targets) => {
            let warns = targets.would_enable("fastsock", &Level::WARN);
            let lines = tracing_subscriber::fmt::layer().with_writer(|| StandardError);
            let subscriber = tracing_subscriber::registry().with(lines).with(targets);
            let _ = tracing::subscriber::set_global_default(subscriber);
            warns
        }
        Err(error) => {
            print_line(format_args!(
                "FASTSOCK_LOG is ignored: {error}; try `debug` or `fastsock=debug`"
            ));
            true
        }
    }
}
