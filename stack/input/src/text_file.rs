//! Reading a text file that a user names, up to a limit.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

/// The most bytes in a file of routes or rules, or in a result.
pub const LONGEST_FILE: u64 = 512 << 20;

/// As [`read_text`], which a file that is known to be too long is spared.
pub fn read_file(path: &Path, longest: u64, remedy: &str) -> io::Result<String> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| unreadable(&name, &error))?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > longest) {
        return Err(too_long(&name, longest, remedy));
    }
    read_text(file, &name, longest, remedy)
}

/// Reads UTF-8 of at most `longest` bytes. `remedy` tells what to do about more.
pub fn read_text(
    mut source: impl Read,
    name: &str,
    longest: u64,
    remedy: &str,
) -> io::Result<String> {
    /// What is not text is refused after this much.
    const PIECE: u64 = 1 << 20;
    let not_text = || {
        let message = format!("{name} is not UTF-8 text: unpack it, or save it as that");
        io::Error::new(ErrorKind::InvalidData, message)
    };
    let mut bytes = Vec::new();
    loop {
        let piece = source.by_ref().take(PIECE).read_to_end(&mut bytes);
        let count = piece.map_err(|error| unreadable(name, &error))?;
        if bytes[bytes.len() - count..].contains(&0) {
            return Err(not_text());
        }
        if bytes.len() as u64 > longest {
            return Err(too_long(name, longest, remedy));
        }
        if (count as u64) < PIECE {
            return String::from_utf8(bytes).map_err(|_| not_text());
        }
    }
}

fn unreadable(name: &str, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read {name}: {error}"))
}

fn too_long(name: &str, longest: u64, remedy: &str) -> io::Error {
    io::Error::new(
        ErrorKind::FileTooLarge,
        format!("{name} is over {} MiB: {remedy}", longest >> 20),
    )
}
