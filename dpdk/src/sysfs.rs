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
