//! The file that holds what commands have changed, for the next daemon.
//!
//! A line is one change, in tab-separated fields: `HOST KIND KEY BEFORE AFTER`. An empty line ends
//! the changes of one command, so a command that a kill cut short is ignored as a whole. Compaction
//! drops the values between a setting's first and last, and leaves a line `held HASH` for each.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Display, Write as _};
use std::fs;
use std::hash::{Hash, Hasher};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fastsock_session::runtime_dir::SYSTEM_DIR;
use siphasher::sip::SipHasher13;

use super::folder::private_file;
use crate::output::counted;

const FILE: &str = "changes.tsv";
/// The `StateDirectory` of `fastsock.service`.
const STATE_DIR: &str = "/var/lib/fastsock";
/// A file shorter than this is not worth compacting.
const SLACK: u64 = 1 << 20;
const HELD: &str = "held\t";
/// The number of intermediate values whose hashes compaction keeps. It keeps the latest.
const MAX_HELD: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Acl,
    Route,
    Addresses,
    Neighbor,
    State,
}

/// Each kind, with its word in the file and its noun in messages.
const KINDS: [(Kind, &str, &str); 5] = [
    (Kind::Acl, "acl", "ACL"),
    (Kind::Route, "route", "route"),
    (Kind::Addresses, "addresses", "address list"),
    (Kind::Neighbor, "neighbor", "neighbour"),
    (Kind::State, "state", "port state"),
];

/// One setting's value before and after a command. An empty value means that it is not set. No
/// field has a tab or a line break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Change<'t> {
    pub host: &'t str,
    pub kind: Kind,
    pub key: &'t str,
    pub before: &'t str,
    pub after: &'t str,
}

/// Changes that are kept together or not at all.
#[derive(Default)]
pub(crate) struct Batch(String);

/// The net effect of a journal.
#[derive(Default)]
pub(super) struct History<'t> {
    /// For each setting, its first value and its last, which may be equal. Sorted by host and kind.
    pub changes: Vec<Change<'t>>,
    /// Hashes of the values that settings had in between, the latest last.
    held: Vec<u64>,
}

pub(super) struct Journal {
    path: PathBuf,
    /// Changes that are in force but could not be written. They are written before the next batch.
    unwritten: String,
    /// The length in bytes of the file's complete batches.
    length: u64,
    /// An estimate of the file's length once compacted. Compaction waits until the file is twice as
    /// long, which keeps its cost in proportion.
    compacted_length: u64,
}

impl Kind {
    pub(crate) fn noun(self) -> &'static str {
        KINDS[self as usize].2
    }
}

impl<'t> Change<'t> {
    fn parse(line: &'t str) -> Option<Self> {
        let mut fields = line.split('\t');
        let [host, kind, key, before, after] = std::array::from_fn(|_| fields.next());
        let kind = KINDS.iter().find(|(_, word, _)| Some(*word) == kind)?.0;
        let change = Self { host: host?, kind, key: key?, before: before?, after: after? };
        fields.next().is_none().then_some(change)
    }

    fn setting(&self) -> (&'t str, Kind, &'t str) {
        (self.host, self.kind, self.key)
    }

    /// A hash of this change's setting together with `value`. It is the same in every build.
    pub(crate) fn hash_with(&self, value: &str) -> u64 {
        let mut hasher = SipHasher13::new();
        (self.host, KINDS[self.kind as usize].1, self.key, value).hash(&mut hasher);
        hasher.finish()
    }

    pub(crate) fn is_undone(&self) -> bool {
        self.before == self.after
    }
}

impl History<'_> {
    /// The hashes of the settings' intermediate values, as [`Change::hash_with`] computes them.
    pub(super) fn earlier_values(&self) -> HashSet<u64> {
        self.held.iter().copied().collect()
    }
}

impl Display for Change<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { host, kind, key, before, after } = *self;
        write!(formatter, "{host}\t{}\t{key}\t{before}\t{after}", KINDS[kind as usize].1)
    }
}

impl Batch {
    pub(crate) fn push(&mut self, change: Change) {
        if !change.is_undone() {
            _ = writeln!(self.0, "{change}");
        }
    }
}

impl<'t> FromIterator<Change<'t>> for Batch {
    fn from_iter<I: IntoIterator<Item = Change<'t>>>(changes: I) -> Self {
        let mut batch = Self::default();
        changes.into_iter().for_each(|change| batch.push(change));
        batch
    }
}

impl Journal {
    /// The journal of the daemon with that runtime folder. A reboot empties the system service's
    /// runtime folder, so its journal is in the state folder, unless an older one is still in the
    /// runtime folder.
    pub(super) fn path_for(folder: &Path) -> PathBuf {
        let (own, state) = (folder.join(FILE), Path::new(STATE_DIR));
        let is_service = folder == Path::new(SYSTEM_DIR) && state.is_dir();
        if is_service && !own.exists() { state.join(FILE) } else { own }
    }

    fn of(folder: &Path) -> Self {
        Self {
            path: Self::path_for(folder),
            unwritten: String::new(),
            length: 0,
            compacted_length: 0,
        }
    }

    /// The caller must hold the folder's lock. The file's text is returned too, for
    /// [`Self::history`].
    pub(super) fn open(folder: &Path) -> Result<(Self, String)> {
        let mut journal = Self::of(folder);
        let text = journal.read()?;
        (journal.length, journal.compacted_length) = (text.len() as u64, text.len() as u64);
        Ok((journal, text))
    }

    /// The text for [`Self::history`] of all that is in force, even if it could not be written.
    pub(super) fn current(&self) -> Result<String> {
        Ok(self.read()? + &self.unwritten)
    }

    pub(super) fn history<'t>(&self, text: &'t str) -> Result<History<'t>> {
        let (mut changes, mut held) = (Vec::new(), Vec::new());
        for line in text.lines().filter(|line| !line.is_empty()) {
            match line.strip_prefix(HELD) {
                Some(hash) => held.push(hash.parse().with_context(|| self.damaged())?),
                None => changes.push(Change::parse(line).with_context(|| self.damaged())?),
            }
        }
        changes.sort_by_key(Change::setting);
        changes.dedup_by(|later, first| {
            let is_same = later.setting() == first.setting();
            if is_same {
                held.push(first.hash_with(first.after));
                first.after = later.after;
            }
            is_same
        });
        Ok(History { changes, held })
    }

    pub(super) fn append(&mut self, Batch(text): Batch) -> Result<()> {
        let mut text = std::mem::take(&mut self.unwritten) + &text;
        if text.is_empty() {
            return Ok(());
        }
        text.push('\n');
        let mut write = || -> io::Result<()> {
            let file = private_file().open(&self.path)?;
            // A file that has been removed or cut short must not be padded, or it would not open.
            if file.metadata()?.len() < self.length {
                self.length = self.read().map_or(0, |text| text.len() as u64);
            }
            file.set_len(self.length)?;
            file.write_all_at(text.as_bytes(), self.length)?;
            file.sync_data()
        };
        if let Err(error) = write() {
            text.pop();
            self.unwritten = text;
            return Err(error).with_context(|| self.unwritable());
        }
        self.length += text.len() as u64;
        self.compacted_length = self.compacted_length.max(text.len() as u64);
        if self.length > 2 * self.compacted_length + SLACK
            && let Err(error) = self.compact()
        {
            tracing::warn!("{error:#}");
            self.compacted_length = self.length;
        }
        Ok(())
    }

    /// Replaces the file atomically, so that a kill leaves either the old changes or the new.
    pub(super) fn replace(&mut self, Batch(mut text): Batch) -> Result<()> {
        if text.is_empty() {
            return self.remove();
        }
        text.push('\n');
        let temporary = self.path.with_extension("new");
        let write = || -> io::Result<()> {
            let file = private_file().truncate(true).open(&temporary)?;
            file.write_all_at(text.as_bytes(), 0)?;
            file.sync_data()?;
            fs::rename(&temporary, &self.path)
        };
        write()
            .inspect_err(|_| _ = fs::remove_file(&temporary))
            .with_context(|| self.unwritable())?;
        (self.length, self.compacted_length) = (text.len() as u64, text.len() as u64);
        self.unwritten.clear();
        Ok(())
    }

    /// Removes a folder's file, even a damaged one. Returns a [`summary`] of what it held.
    pub(super) fn forget(folder: &Path) -> Result<Vec<String>> {
        let mut journal = Self::of(folder);
        let held = journal.read().and_then(|text| Ok(summary(&journal.history(&text)?.changes)));
        journal.remove()?;
        Ok(held.unwrap_or_else(|_| {
            vec![format!("all in {}, which was damaged", journal.path.display())]
        }))
    }

    fn compact(&mut self) -> Result<()> {
        let text = self.read()?;
        let (History { changes, held }, mut batch) = (self.history(&text)?, Batch::default());
        // Undone changes are dropped, since routes come and go without end. ACLs are few, so theirs
        // stay.
        for change in changes.iter().filter(|it| !it.is_undone() || it.kind == Kind::Acl) {
            _ = writeln!(batch.0, "{change}");
        }
        for hash in &held[held.len().saturating_sub(MAX_HELD)..] {
            _ = writeln!(batch.0, "{HELD}{hash}");
        }
        self.replace(batch)
    }

    /// Reads the file's complete batches.
    fn read(&self) -> Result<String> {
        let mut text = match fs::read_to_string(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read.with_context(|| self.damaged())?,
        };
        text.truncate(text.rfind("\n\n").map_or(0, |end| end + 2));
        Ok(text)
    }

    fn remove(&mut self) -> Result<()> {
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed.with_context(|| format!("cannot remove {}", self.path.display()))?,
        }
        (self.length, self.compacted_length) = (0, 0);
        self.unwritten.clear();
        Ok(())
    }

    fn damaged(&self) -> String {
        let name = self.path.display();
        let remedy =
            "`fastsock down` forgets them, as does a running daemon's `fastsock reload --forget`";
        format!("cannot read the last daemon's changes in {name}; {remedy}")
    }

    fn unwritable(&self) -> String {
        format!("cannot write {}", self.path.display())
    }
}

/// A line for each host, such as `host a: 1 ACL, 3 routes`.
pub(super) fn summary(changes: &[Change]) -> Vec<String> {
    let mut hosts = BTreeMap::<_, BTreeMap<_, usize>>::new();
    for change in changes.iter().filter(|change| !change.is_undone()) {
        *hosts.entry(change.host).or_default().entry(change.kind).or_default() += 1;
    }
    let line = |(host, kinds): (&str, BTreeMap<Kind, usize>)| {
        let counts: Vec<_> =
            kinds.iter().map(|(kind, count)| counted(*count, kind.noun())).collect();
        format!("host {host}: {}", counts.join(", "))
    };
    hosts.into_iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route<'t>(key: &'t str, before: &'t str, after: &'t str) -> Change<'t> {
        Change { host: "a", kind: Kind::Route, key, before, after }
    }

    fn reopened(folder: &Path) -> Vec<String> {
        let (journal, text) = Journal::open(folder).unwrap();
        let changes = journal.history(&text).unwrap().changes;
        changes.iter().map(|it| format!("{} {}>{}", it.key, it.before, it.after)).collect()
    }

    #[test]
    fn a_command_that_is_cut_off_at_any_byte_counts_for_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, path) = (folder.path(), folder.path().join(FILE));
        let mut journal = Journal::open(folder).unwrap().0;
        journal.append(Batch::from_iter([route("x", "", "1")])).unwrap();
        let first = fs::read(&path).unwrap().len();
        journal.append(Batch::from_iter([route("x", "1", "2"), route("y", "3", "")])).unwrap();
        assert_eq!(reopened(folder), ["x >2", "y 3>"]);

        let whole = fs::read(&path).unwrap();
        for end in first..whole.len() {
            fs::write(&path, &whole[..end]).unwrap();
            Journal::open(folder)
                .unwrap()
                .0
                .append(Batch::from_iter([route("z", "", "4")]))
                .unwrap();
            assert_eq!(reopened(folder), ["x >1", "z >4"], "{end}");
        }
    }

    #[test]
    fn a_change_that_could_not_be_written_goes_with_the_next_command() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::open(folder.path()).unwrap().0;
        fs::create_dir(&journal.path).unwrap();
        assert!(journal.append(Batch::from_iter([route("x", "", "1")])).is_err());
        assert!(journal.append(Batch::default()).is_err(), "a retry changes nothing more");
        fs::remove_dir(&journal.path).unwrap();
        journal.append(Batch::default()).unwrap();
        assert_eq!(reopened(folder.path()), ["x >1"]);
    }

    #[test]
    fn a_file_that_was_removed_begins_again() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::open(folder.path()).unwrap().0;
        journal.append(Batch::from_iter([route("x", "", "1")])).unwrap();
        fs::remove_file(&journal.path).unwrap();
        journal.append(Batch::from_iter([route("y", "", "2")])).unwrap();
        assert_eq!(reopened(folder.path()), ["y >2"]);
    }

    #[test]
    fn the_file_grows_with_the_settings_and_not_with_the_commands() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::open(folder.path()).unwrap().0;
        journal.append(Batch::from_iter([route("kept", "0", "1")])).unwrap();
        let long = "x".repeat(200_000);
        for (before, after) in [("", &*long), (&*long, "")].repeat(12) {
            journal.append(Batch::from_iter([route("flapping", before, after)])).unwrap();
            assert!(fs::metadata(&journal.path).unwrap().len() < 2 * SLACK);
        }
        journal.compact().unwrap();
        assert_eq!(reopened(folder.path()), ["kept 0>1"]);
        let earlier = journal.history(&journal.read().unwrap()).unwrap().earlier_values();
        assert!(earlier.contains(&route("flapping", "", "").hash_with(&long)));
        assert_eq!(Journal::forget(folder.path()).unwrap(), ["host a: 1 route"]);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
