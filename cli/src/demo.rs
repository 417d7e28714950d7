//! `fastsock demo`: iperf3 across the lab. The lab runs in this process, so it cannot outlive it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastsock_runtime::config;
use fastsock_runtime::control::Stack;
use fastsock_session::runtime_dir::APPS_SOCKET;
use rustix::thread::{sched_getaffinity, sched_setaffinity};

use crate::exit::FAILED;
use crate::signals::STOP_SIGNALS;
use crate::{output, shim, show, table};

const SERVER: [&str; 2] = ["-s", "-1"];
const CLIENT: [&str; 5] = ["-c", "198.18.0.2", "-t", "5", "--forceflush"];
const TIME_LIMIT: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(10);

pub(crate) fn demo() -> Result<ExitCode> {
    shim::reexec_without_shim()?;
    let signal = Arc::new(AtomicUsize::new(0));
    for number in STOP_SIGNALS {
        signal_hook::flag::register_usize(number, signal.clone(), number as usize)?;
    }
    let outcome = run_in_lab(&signal);
    // Everything is cleaned up by now. Dying of the signal tells the shell that we were
    // interrupted.
    if let number @ 1.. = signal.load(Ordering::Relaxed) {
        signal_hook::low_level::emulate_default_handler(number as i32)?;
    }
    Ok(if outcome? { ExitCode::SUCCESS } else { ExitCode::from(FAILED) })
}

/// Returns whether iperf3 succeeded.
fn run_in_lab(signal: &AtomicUsize) -> Result<bool> {
    let folder = tempfile::Builder::new().prefix("fastsock-demo-").tempdir()?;
    let stack = Stack::start(&config::lab().stack, &folder.path().join(APPS_SOCKET), None)?;
    leave_cpu(stack.cpu());
    let demo = Demo { stack: &stack, folder: folder.path(), signal, start: Instant::now() };
    output::print(&format!(
        "Hosts a (198.18.0.1) and b (198.18.0.2) share a DPDK cable and CPU {}.\n\n",
        stack.cpu()
    ))?;

    let _server = demo.start_server()?;
    let succeeded = demo.run_client()?;
    let ports: Vec<_> = stack.interfaces().iter().map(|port| serde_json::json!(port)).collect();
    output::print(&format!(
        "\nWhat crossed the cable:\n{}",
        table::render(&show::text::TRAFFIC, &ports)
    ))?;
    Ok(succeeded)
}

struct Demo<'a> {
    stack: &'a Stack,
    folder: &'a Path,
    signal: &'a AtomicUsize,
    start: Instant,
}

impl Demo<'_> {
    fn start_server(&self) -> Result<Program> {
        let mut server = Program::start(self.iperf3("b", &SERVER)?.stdout(Stdio::null()))?;
        while !self.stack.sessions().iter().any(|session| session.state == "LISTEN") {
            ensure!(server.0.try_wait()?.is_none(), "the iperf3 server did not start");
            self.check_interrupted()?;
            std::thread::sleep(TICK);
        }
        Ok(server)
    }

    /// Prints the client's output, with the cable's packet count beside each rate.
    fn run_client(&self) -> Result<bool> {
        let mut client = Program::start(self.iperf3("a", &CLIENT)?.stdout(Stdio::piped()))?;
        let output = BufReader::new(client.0.stdout.take().context("its output is piped")?);
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        loop {
            self.check_interrupted()?;
            match lines.recv_timeout(TICK) {
                Ok(line) if line.contains("bits/sec") => {
                    let packets: u64 = self.stack.interfaces().iter().map(|p| p.rx_packets).sum();
                    output::print(&format!("{:80} cable: {packets} packets\n", line.trim_end()))?;
                }
                Ok(line) => output::print(&(line + "\n"))?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(client.0.wait()?.success()),
            }
        }
    }

    fn iperf3(&self, host: &str, arguments: &[&str]) -> Result<Command> {
        let mut command = shim::on_stack("iperf3", Some(host), true)?;
        command.args(arguments).env("FASTSOCK_DIR", self.folder).stdin(Stdio::null());
        let words = arguments.join(" ");
        output::print(&format!("$ fastsock run --host {host} --strict -- iperf3 {words}\n"))?;
        Ok(command)
    }

    fn check_interrupted(&self) -> Result<()> {
        ensure!(self.signal.load(Ordering::Relaxed) == 0, "interrupted");
        ensure!(self.start.elapsed() < TIME_LIMIT, "iperf3 did not finish in {TIME_LIMIT:?}");
        Ok(())
    }
}

/// A child process that is killed when dropped.
struct Program(Child);

impl Program {
    fn start(command: &mut Command) -> Result<Self> {
        command.spawn().map(Self).context("cannot run iperf3; `apt-get install iperf3` provides it")
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Keeps our children off the lcore's CPU. If it is the only one, the kernel refuses.
fn leave_cpu(cpu: usize) {
    if let Ok(mut allowed) = sched_getaffinity(None) {
        allowed.unset(cpu);
        _ = sched_setaffinity(None, &allowed);
    }
}
