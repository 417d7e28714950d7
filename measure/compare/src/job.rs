//! Shell commands that leave nothing running.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use tempfile::NamedTempFile;

/// Leads a job's process group, and kills it when its stdin closes: even SIGKILL of this process
/// does that.
const KEEPER: &str = "trap '' TERM; read -r _; kill -KILL 0";
const TICK: Duration = Duration::from_millis(50);
const TIME_TO_STOP: Duration = Duration::from_secs(2);
const MOST_OUTPUT: u64 = 64 << 20;
const LINES_QUOTED: usize = 12;

/// The error of work that a signal has cut short.
#[derive(Debug)]
pub struct Interrupted;

impl std::fmt::Display for Interrupted {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

pub fn carry_on(stop: &AtomicBool) -> Result<()> {
    if stop.load(Ordering::Relaxed) { Err(Interrupted.into()) } else { Ok(()) }
}

/// `script` as a command that ends at its first failure.
pub fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script]);
    command
}

/// A command with all that it starts. Dropping it ends them.
pub struct Job {
    /// Such as "the server".
    name: String,
    keeper: Child,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    started: Instant,
}

impl Job {
    pub fn start(name: &str, mut command: Command) -> Result<Self> {
        let scratch = || NamedTempFile::with_prefix("fastsock-output-");
        let (stdout, stderr) = (scratch()?, scratch()?);
        let mut keeper = Command::new("sh");
        keeper
            .args(["-c", KEEPER])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut keeper = keeper.process_group(0).spawn().context("cannot run sh")?;

        command.stdin(Stdio::null()).stdout(stdout.reopen()?).stderr(stderr.reopen()?);
        let started = Instant::now();
        let child = command.process_group(keeper.id() as i32).spawn();
        let child = child.inspect_err(|_| _ = keeper.wait());
        let child = child.with_context(|| format!("cannot start {name}"))?;
        Ok(Self { name: name.to_owned(), keeper, child, stdout, stderr, started })
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// `None` if it still runs after `patience`.
    pub fn status_within(&mut self, patience: Duration) -> Result<Option<ExitStatus>> {
        if self.child.try_wait()?.is_none() {
            let process = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty())?;
            // A signal ends the wait early, which suits.
            _ = poll(
                &mut [PollFd::new(&process, PollFlags::IN)],
                Some(&Timespec::try_from(patience)?),
            );
        }
        Ok(self.child.try_wait()?)
    }

    /// Waits for its end, calling `meanwhile` every so often.
    pub fn wait(
        &mut self,
        limit: Duration,
        mut meanwhile: impl FnMut() -> Result<()>,
    ) -> Result<ExitStatus> {
        loop {
            if let Some(status) = self.status_within(TICK)? {
                return Ok(status);
            }
            meanwhile()?;
            if self.elapsed() > limit {
                return Err(self.complaint(&format!("did not end within {} s", limit.as_secs())));
            }
        }
    }

    pub fn finish(&mut self, limit: Duration, stop: &AtomicBool) -> Result<()> {
        let status = self.wait(limit, || carry_on(stop))?;
        if status.success() { Ok(()) } else { Err(self.failure(status)) }
    }

    pub fn stdout(&self) -> String {
        last_part(&self.stdout).unwrap_or_default()
    }

    pub fn output(&self) -> String {
        self.stdout() + &last_part(&self.stderr).unwrap_or_default()
    }

    pub fn failure(&self, status: ExitStatus) -> anyhow::Error {
        match status.code() {
            Some(127) => {
                self.complaint("needs a program that is not installed, or not on the PATH")
            }
            _ => self.complaint(&format!("failed ({status})")),
        }
    }

    /// With its last lines.
    pub fn complaint(&self, problem: &str) -> anyhow::Error {
        let output = self.output();
        let lines: Vec<_> = output.lines().filter(|line| !line.trim().is_empty()).collect();
        let quote = |line: &&str| {
            format!(
                "\n    {}",
                line.replace(char::is_control, " ").chars().take(200).collect::<String>()
            )
        };
        let last: String =
            lines[lines.len().saturating_sub(LINES_QUOTED)..].iter().map(quote).collect();
        anyhow!("{} {problem}{last}", self.name)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // The keeper is not yet reaped, so the group's number is still ours.
        let group = Pid::from_child(&self.keeper);
        _ = kill_process_group(group, Signal::TERM);
        _ = self.status_within(TIME_TO_STOP);
        _ = kill_process_group(group, Signal::KILL);
        _ = self.child.kill();
        _ = self.child.wait();
        _ = self.keeper.wait();
    }
}

fn last_part(output: &NamedTempFile) -> std::io::Result<String> {
    let mut file = File::open(output)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MOST_OUTPUT)))?;
    let mut bytes = Vec::new();
    file.take(MOST_OUTPUT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
