//! What a peer on Linux gets when the daemon is stopped in good order.

use fastsock_tests::{CLIENT, Daemon, Process, SERVER, Shell, Signal, number_after, wait_until};

use crate::{PYTHON, script};

/// A server that has written a download and closed it, and a client that has yet to read.
struct Download {
    daemon: Daemon,
    _server: Process,
    client: Process,
    _linux: Shell,
}

impl Download {
    fn begin(drain: &str) -> Self {
        let shell = Shell::isolated();
        let linux = shell.neighbor();
        linux.run(&format!("ip address add {CLIENT}/24 dev eth0"));
        let port = format!("device = 'net_af_packet0,iface=eth0'\naddresses = ['{SERVER}/24']");
        let daemon = Daemon::up(&shell, &format!("drain = '{drain}'\n[[port]]\n{port}"));
        let program = script(PYTHON, "stopping.py");
        let mut server = shell.start(&format!("fastsock run --strict -- {program} serve"));
        wait_until("it listens", || !daemon.show("session").is_empty());
        let client = linux.start(&format!("{program} fetch {SERVER}"));
        server.await_output("written");
        Self { daemon, _server: server, client, _linux: linux }
    }

    fn await_drain(&self) {
        let lock = || self.daemon.shell().read("run/daemon.lock");
        wait_until("the daemon drains", || lock().contains("stopping"));
    }

    fn read(&mut self) -> String {
        self.client.pid().signal(Signal::SIGUSR1);
        self.client.outcome().stdout
    }
}

#[test]
fn down_delivers_what_was_written_and_resets_the_idle() {
    let mut download = Download::begin("10min");
    let down = download.daemon.shell().start("fastsock down");
    download.await_drain();
    assert_eq!(download.read(), "download: 500000 bytes, idle: reset\n");
    assert!(down.finish().ends_with("; peers had acknowledged all that was written\n"));
}

#[test]
fn sigterm_does_the_same_while_the_next_daemon_waits() {
    let mut download = Download::begin("10min");
    let pid = download.daemon.pid();
    pid.signal(Signal::SIGTERM);
    download.await_drain();
    // It is too late for a reload, and the drain must go on.
    pid.signal(Signal::SIGHUP);
    let next = download.daemon.shell().start("fastsock up");
    assert_eq!(download.read(), "download: 500000 bytes, idle: reset\n");
    assert!(next.finish().starts_with("fastsock is up"));
}

#[test]
fn down_counts_what_the_drain_left_unsent() {
    let mut download = Download::begin("50ms");
    let report = download.daemon.shell().run("fastsock down");
    assert!(report.starts_with("reset 2 connections with"), "{report}");
    assert!((400_000.0..500_000.0).contains(&number_after("with", &report)), "{report}");
    assert_eq!(download.read(), "download: reset, idle: reset\n");
}

#[test]
fn the_log_counts_what_sigterm_left_unsent() {
    let mut download = Download::begin("0s");
    let pid = download.daemon.pid();
    pid.signal(Signal::SIGTERM);
    wait_until("the daemon has ended", || !pid.is_alive());
    let log = download.daemon.shell().read("run/daemon.log");
    assert_eq!(log.matches("reset 2 connections with").count(), 1, "{log}");
    assert_eq!(download.read(), "download: reset, idle: reset\n");
}
