//! Shared parsing for route and ACL files: splitting them into lines, and reporting the line that
//! is wrong.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

const MAX_QUOTE_LEN: usize = 60;

/// Why a route or ACL change was rejected.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// The line number, counted from 1. `None` if no single line is at fault.
    pub line: Option<usize>,
    pub reason: String,
}

impl Refusal {
    pub(crate) fn at(line: usize) -> impl Fn(String) -> Self {
        move |reason| Self { line: Some(line), reason }
    }

    /// Formats the error as `NAME: line N: REASON`.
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

/// The lines that are not blank, with their numbers and without their comments.
pub(crate) fn numbered(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    let lines = lines.map(|line| {
        let line = line.trim_start();
        if line.starts_with(';') { "" } else { line.split('#').next().unwrap_or("").trim_end() }
    });
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

/// Quotes a word of user input, shortened and escaped so that it is safe to print.
pub fn quote(word: &str) -> String {
    format!("`{}`", word.chars().take(MAX_QUOTE_LEN).collect::<String>().escape_debug())
}

pub(crate) fn expected(what: &str, found: Option<&str>) -> String {
    match found {
        Some(word) => format!("expected {what}, not {}", quote(word)),
        None => format!("expected {what} at the end"),
    }
}

/// Parses an address with an optional prefix length, by default the full length. Host bits may be
/// set.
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
