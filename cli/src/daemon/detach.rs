//! Going into the background. Until it is ready the daemon keeps its caller's stdout and stderr,
//! so that a failure is reported there.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, WaitOptions, setsid, waitpid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use crate::exit::COULD_NOT_RUN;

pub(super) enum Side {
    /// The daemon is ready, or has said why not.
    Caller(ExitCode),
    Daemon(Detached),
}

pub(super) struct Detached(PipeWriter);

/// To be called while the process has one thread, and no file of its own open.
pub(super) fn fork() -> Result<Side> {
    // SAFETY: nothing of ours owns an fd above 2. Inherited ones may be pipes that a caller
    // waits on.
    unsafe { libc::close_range(3, u32::MAX, 0) };
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: there is one thread, so the child may do anything.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()).context("cannot start the daemon"),
        0 => return Ok(Side::Daemon(Detached(writer))),
        child => Pid::from_raw(child),
    };
    drop(writer);
    if reader.read_exact(&mut [0]).is_ok() {
        return Ok(Side::Caller(ExitCode::SUCCESS));
    }
    let status = waitpid(child, WaitOptions::empty())?;
    if let Some(signal) = status.and_then(|(_, status)| status.terminating_signal()) {
        bail!("signal {signal} ended the daemon as it started: FASTSOCK_LOG=debug shows where");
    }
    Ok(Side::Caller(ExitCode::from(COULD_NOT_RUN)))
}

impl Detached {
    /// Detaches from the terminal, sends all output to `log`, and lets the caller return.
    pub(super) fn finish(mut self, log: &File) -> Result<()> {
        setsid()?;
        dup2_stdin(File::open("/dev/null")?)?;
        dup2_stdout(log)?;
        dup2_stderr(log)?;
        Ok(self.0.write_all(&[0])?)
    }
}
