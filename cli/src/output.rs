//! Standard output and error. A reader that leaves early, as `head` does, is no failure.

use std::io::{ErrorKind, Write};

use anyhow::Result;

pub(crate) fn print(text: &str) -> Result<()> {
    print_part(text).map(drop)
}

/// Returns whether the reader is still there.
pub(crate) fn print_part(text: &str) -> Result<bool> {
    write_part(&mut std::io::stdout(), text.as_bytes())
}

/// Writes to any file or pipe, and returns whether the reader is still there.
pub(crate) fn write_part(to: &mut dyn Write, bytes: &[u8]) -> Result<bool> {
    match to.write_all(bytes).and_then(|()| to.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        written => Ok(written.is_ok()),
    }
}

/// Prints a line on standard error. Errors are ignored, so that a closed terminal neither loses the
/// result nor stops the clean-up.
pub(crate) fn tell(line: &str) {
    _ = std::io::stderr().write_all(format!("{}\n", line.trim_end()).as_bytes());
}

pub(crate) fn warn(message: String) {
    tell(&format!("fastsock: {message}"));
}

/// A count with its noun, such as `1 route` or `3 routes`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
