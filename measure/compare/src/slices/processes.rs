//! All the processes of one side, including those that put themselves in the background.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, getpgrp, kill_process_group, test_kill_process};

use super::system;
use crate::process::ProcessGroup;

const VARIABLE: &str = "FASTSOCK_SIDE";
/// The script of the guard, which is never stopped. Its stdin closes even if this process gets
/// SIGKILL. It then kills the last groups that it read, and any process with the marker `$1`.
const GUARD: &str = r#"
    trap '' HUP INT TERM
    while read -r line; do groups=$line; done
    for group in $groups; do kill -KILL "-$group"; done
    for file in $(grep -lzxF "$1" /proc/[0-9]*/environ); do
        file=${file%/*}
        kill -KILL "${file##*/}"
    done"#;

/// The processes that have [`Processes::marker`] in their environment, with their descendants and
/// their process groups. Dropping it kills them.
pub struct Processes {
    id: String,
    known: Mutex<Known>,
}

struct Known {
    guard: Child,
    /// Each process of the side, with its threads.
    members: BTreeMap<i32, Vec<i32>>,
    /// Signals go to groups, so that a process cannot escape them by forking.
    groups: BTreeSet<i32>,
    /// The groups that the guard knows of.
    guarded: BTreeSet<i32>,
    /// The processes that are not the side's, which need no second look.
    others: BTreeSet<i32>,
}

impl Processes {
    pub fn new() -> Result<Self> {
        let id = format!("{}-{:016x}", std::process::id(), fastrand::u64(..));
        let mut guard = Command::new("sh");
        guard.args(["-c", GUARD, "sh", &format!("{VARIABLE}={id}")]).process_group(0);
        guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let guard = guard.spawn().context("cannot run sh")?;
        let (members, groups, guarded) = Default::default();
        let others = system::processes().into_iter().collect();
        Ok(Self { id, known: Mutex::new(Known { guard, members, groups, guarded, others }) })
    }

    /// The `NAME=VALUE` that makes a command one of these. It must have a process group of its own.
    pub fn marker(&self) -> String {
        format!("{VARIABLE}={}", self.id)
    }

    pub(crate) fn start(&self, name: &str, mut command: Command) -> Result<ProcessGroup> {
        command.env(VARIABLE, &self.id);
        // Until its `exec` the child lacks the marker, so no search may see it before then.
        let mut known = self.known();
        let started = ProcessGroup::start(name, command)?;
        known.groups.insert(started.id());
        Ok(started)
    }

    /// Stops them all, and returns when that was.
    pub fn stop(&self) -> Result<Instant> {
        let mut known = self.known();
        known.tell_guard();
        known.signal(Signal::STOP);
        // A signal for a process goes to one thread, and the others run on until that one has a CPU.
        for (&process, threads) in known.members.iter().filter(|(_, it)| it.len() > 1) {
            threads.iter().for_each(|&thread| system::stop_thread(process, thread));
        }
        let stopped = Instant::now();
        let newcomers = known.search(&self.marker());
        if known.tell_guard() {
            known.signal(Signal::STOP);
        }
        for process in newcomers.into_iter().filter_map(Pid::from_raw) {
            ensure!(
                test_kill_process(process) != Err(Errno::PERM),
                "its process {process} is another user's, and cannot be stopped between slices: run \
                 as root, or give --no-slices"
            );
        }
        Ok(stopped)
    }

    /// Lets them all run, and returns when that was.
    pub fn resume(&self) -> Instant {
        let (known, resumed) = (self.known(), Instant::now());
        known.signal(Signal::CONT);
        resumed
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().expect("nothing panics under this lock")
    }
}

impl Known {
    fn signal(&self, signal: Signal) {
        for group in self.groups.iter().copied().filter_map(Pid::from_raw) {
            _ = kill_process_group(group, signal);
        }
    }

    /// Returns whether the groups have changed since the guard was last told.
    fn tell_guard(&mut self) -> bool {
        let has_changed = self.groups != self.guarded;
        if let Some(input) = self.guard.stdin.as_mut().filter(|_| has_changed) {
            let line: String = self.groups.iter().map(|group| format!("{group} ")).collect();
            _ = input.write_all((line + "\n").as_bytes());
            self.guarded.clone_from(&self.groups);
        }
        has_changed
    }

    /// Brings the members and their groups up to date, and returns the new members.
    fn search(&mut self, marker: &str) -> Vec<i32> {
        let all: BTreeSet<_> = system::processes().into_iter().collect();
        self.others.retain(|process| all.contains(process));
        self.members.retain(|process, _| all.contains(process));
        let (mut groups, mut newcomers) = (BTreeSet::new(), Vec::new());
        for process in &all - &self.others {
            let Some(kin) = system::kin(process) else { continue };
            let is_known = self.members.contains_key(&process);
            let is_related = self.members.contains_key(&kin.parent)
                || self.groups.contains(&kin.group)
                || groups.contains(&kin.group);
            let is_ours = (is_known || is_related).then_some(true);
            match is_ours.or_else(|| system::has_variable(process, marker)) {
                Some(true) => {
                    self.members.insert(process, system::threads(process));
                    groups.insert(kin.group);
                    newcomers.extend((!is_known).then_some(process));
                }
                Some(false) => _ = self.others.insert(process),
                None => {}
            }
        }
        // A group that another process leads is not the side's to signal.
        groups.retain(|group| !self.others.contains(group) && *group != getpgrp().as_raw_pid());
        self.groups = groups;
        newcomers
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        let (marker, mut known) = (self.marker(), self.known());
        // A group that has ended since the last search may have left its number to another.
        known.groups.clear();
        known.search(&marker);
        known.signal(Signal::KILL);
        _ = known.guard.kill();
        _ = known.guard.wait();
    }
}
