//! Splitting files of routes and rules into lines, and naming the line that is wrong.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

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
pub fn quote(word: &str) -> String {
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
