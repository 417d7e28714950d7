//! Programs that a test has started.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use tempfile::NamedTempFile;

use crate::waiting::{PATIENCE, wait_until, wait_within};

/// How much of a program's output a failed test shows.
const LINES_SHOWN: usize = 40;

/// Killed when dropped.
pub struct Process {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    patience: Duration,
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub(crate) fn start(line: &str, command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command.stdin(Stdio::null()).spawn().unwrap();
        Self { line: line.to_owned(), child, stdout, stderr, patience: PATIENCE }
    }

    /// For a job that takes minutes on a busy machine.
    pub fn slow(mut self) -> Self {
        self.patience *= 10;
        self
    }

    pub fn pid(&self) -> Pid {
        Pid(self.child.id())
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn await_output(&mut self, text: &str) {
        wait_until(&format!("`{}` prints {text:?}", self.line), || {
            let ended = self.has_ended();
            let printed = contents(&self.stdout).contains(text);
            assert!(printed || !ended, "it ended without printing {text:?}");
            printed
        });
    }

    /// Waits for its end.
    #[track_caller]
    pub fn outcome(&mut self) -> Outcome {
        wait_within(self.patience, &format!("`{}` ends", self.line), || self.has_ended());
        let status = self.child.wait().unwrap();
        Outcome { status, stdout: contents(&self.stdout), stderr: contents(&self.stderr) }
    }

    /// Waits for it to succeed, and returns its stdout.
    #[track_caller]
    pub fn finish(mut self) -> String {
        let Outcome { status, stdout, .. } = self.outcome();
        assert!(status.success(), "`{}` ended with {status}", self.line);
        stdout
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            _ = self.child.kill();
            _ = self.child.wait();
            return;
        }
        // It lives on until its namespace ends, so that `fastsock show` can still tell of it.
        let output = contents(&self.stdout) + &contents(&self.stderr);
        let lines: Vec<_> = output.lines().collect();
        let last = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
        let status = self.child.try_wait().ok().flatten();
        let state = status.map_or("still running".to_owned(), |status| status.to_string());
        eprintln!("--- {} ({state})\n{last}", self.line);
    }
}

fn contents(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

/// Any process in a test's namespace, as `/proc` shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pid(pub u32);

impl Pid {
    #[track_caller]
    pub fn signal(self, signal: Signal) {
        kill(nix::unistd::Pid::from_raw(self.0 as i32), signal).unwrap();
    }

    /// Whether any thread has yet to end. The first can be a zombie while the others still hold the
    /// process's descriptors and robust futexes.
    pub fn is_alive(self) -> bool {
        let status = self.read("status");
        let is_zombie = status.contains("State:\tZ") && number_after("Threads:", &status) <= 1.0;
        !status.is_empty() && !is_zombie
    }

    pub fn children(self) -> Vec<Pid> {
        let list = self.read(&format!("task/{}/children", self.0));
        list.split_whitespace().map(|pid| Pid(pid.parse().unwrap())).collect()
    }

    pub fn uid(self) -> u32 {
        number_after("Uid:", &self.read("status")) as u32
    }

    pub fn open_files(self) -> usize {
        self.entries("fd").count()
    }

    pub fn resident_bytes(self) -> u64 {
        number_after("VmRSS:", &self.read("status")) as u64 * 1024
    }

    pub fn shared_mappings(self) -> usize {
        self.read("maps").lines().filter(|line| line.contains("/memfd:")).count()
    }

    /// Of the threads that it has now.
    pub fn cpu_time(self) -> Duration {
        let of_thread = |tid| number_after("", &self.read(&format!("task/{tid}/schedstat"))) as u64;
        Duration::from_nanos(self.entries("task").map(of_thread).sum())
    }

    /// How often its threads have gone to sleep.
    pub fn sleeps(self) -> u64 {
        let status = |tid| self.read(&format!("task/{tid}/status"));
        let of_thread = |tid| number_after("\nvoluntary_ctxt_switches:", &status(tid)) as u64;
        self.entries("task").map(of_thread).sum()
    }

    fn read(self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.0)).unwrap_or_default()
    }

    fn entries(self, folder: &str) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(format!("/proc/{}/{folder}", self.0)).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap())
    }
}

/// The number that follows the first `label` in `text`.
#[track_caller]
pub fn number_after(label: &str, text: &str) -> f64 {
    let (_, rest) = text.split_once(label).unwrap_or_else(|| panic!("no {label:?} in:\n{text}"));
    let digits = rest.trim_start().split(|c: char| !c.is_ascii_digit() && c != '.').next();
    digits.and_then(|digits| digits.parse().ok()).unwrap_or_else(|| panic!("{label}{rest}"))
}
