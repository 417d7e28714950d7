//! Reading the files that users write, and refusing those of routes and rules by line.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// Of routes, rules or a result, in bytes.
pub const LONGEST_FILE: u64 = 512 << 20;
const LONGEST_QUOTE: usize = 60;

/// Why a change was not made.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// Counted from 1. `None` if no single line is at fault.
    pub line: Option<usize>,
    pub reason: String,
}

impl Refusal {
    pub(crate) fn at(line: usize) -> impl Fn(String) -> Self {
        move |reason| Self { line: Some(line), reason }
    }

    /// The reason, after the name of the file and the line.
    pub fn in_file(&self, name: &str) -> String {
        let line = self.line.map(|line| format!("line {line}: ")).unwrap_or_default();
        format!("{name}: {line}{}", self.reason)
    }
}

impl From<String> for Refusal {
    fn from(reason: String) -> Self {
        Self { line: None, reason }
    }
}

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

/// The lines that say something, with their numbers and without their comments.
pub(crate) fn numbered(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    let lines = lines.map(|line| {
        let line = line.trim_start();
        if line.starts_with(';') { "" } else { line.split('#').next().unwrap_or("").trim_end() }
    });
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

/// A user's word, made safe to print.
pub(crate) fn quote(word: &str) -> String {
    format!("`{}`", word.chars().take(LONGEST_QUOTE).collect::<String>().escape_debug())
}

pub(crate) fn expected(what: &str, found: Option<&str>) -> String {
    match found {
        Some(word) => format!("expected {what}, not {}", quote(word)),
        None => format!("expected {what} at the end"),
    }
}

/// An address alone is a prefix of full length. Host bits may be set.
pub(crate) fn subnet(word: &str) -> Option<IpNet> {
    // The standard parser refuses leading zeros, which other programs read as octal.
    match word.split_once('/') {
        Some((address, length)) => IpNet::new(address.parse().ok()?, length.parse().ok()?).ok(),
        None => word.parse::<IpAddr>().ok().map(IpNet::from),
    }
}

pub(crate) fn prefix(word: Option<&str>) -> Result<IpNet, String> {
    let net = word.and_then(subnet);
    let net = net.ok_or_else(|| expected("a prefix such as 198.19.0.0/16", word))?;
    if net != net.trunc() {
        return Err(format!("{net} has host bits set: its prefix is {}", net.trunc()));
    }
    Ok(net)
}
