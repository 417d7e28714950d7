//! Reading files in `/sys` and `/proc`. A file that is missing or unreadable gives `None`.

use std::fs;
use std::path::Path;

pub fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

pub fn number(path: impl AsRef<Path>) -> Option<usize> {
    text(path)?.parse().ok()
}

/// The last component of a symbolic link's target.
pub fn link(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(path).ok()?.file_name()?.to_string_lossy().into_owned())
}

/// The names in a folder, sorted.
pub fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|it| it.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// An interface's row of counters in `/proc/net/dev`, or `None` if this thread's network namespace
/// has no such interface. `/sys/class/net` cannot tell that, since it may show another namespace.
pub(crate) fn interface_counters(interface: &str) -> Option<String> {
    let table = text("/proc/thread-self/net/dev")?;
    let mut rows = table.lines().filter_map(|line| line.split_once(':'));
    rows.find(|(name, _)| name.trim() == interface).map(|(_, counters)| counters.to_owned())
}
