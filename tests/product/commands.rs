//! `up`, `down`, `run` and `show`.

use fastsock_tests::{Daemon, SERVER, Shell, Signal, Stand, wait_until};

/// The command must exit with 2, and say only this one thing.
#[track_caller]
pub(crate) fn assert_refused(shell: &Shell, line: &str, words: &[&str]) {
    let outcome = shell.attempt(line);
    assert_eq!(outcome.status.code(), Some(2), "{outcome:?}");
    let unindented = outcome.stderr.lines().filter(|line| !line.starts_with(' '));
    assert_eq!(unindented.count(), 1, "{outcome:?}");
    assert!(words.iter().all(|word| outcome.stderr.contains(word)), "{outcome:?}");
}

#[test]
fn up_lets_go_of_its_pipes_and_down_ends_the_daemon() {
    let shell = Shell::isolated();
    let said = shell.run("sh -c 'fastsock up 2>&1 7>&1 | cat'");
    assert!(said.contains(SERVER), "{said}");
    assert_refused(&shell, "fastsock up", &["already running", "fastsock down"]);
    shell.run("fastsock down");

    let pid = Daemon::lab(&shell).pid();
    shell.run("fastsock down");
    wait_until("the daemon has ended", || !pid.is_alive());
    assert_refused(&shell, "fastsock show interface", &["no daemon", "fastsock up"]);
    shell.run("fastsock down");
}

#[test]
fn in_the_foreground_a_signal_stops_the_daemon_cleanly() {
    let shell = Shell::isolated();
    let mut daemon = shell.start("fastsock up --foreground");
    daemon.await_output("fastsock is up");
    daemon.pid().signal(Signal::SIGTERM);
    daemon.finish();
    assert_eq!(shell.run("ls run"), "daemon.lock\n");
}

#[test]
fn a_failure_to_start_gets_one_cause_and_its_remedy() {
    let shell = Shell::isolated();
    for (top, device, words) in [
        ("speed = 1", "net_null0", ["bad.toml:1: `speed`", "lcores"]),
        ("lcores = [999]", "net_null0", ["CPU 999", "set `lcores`"]),
        ("", "ffff:ff:1f.7", ["no PCI device", "lspci"]),
        ("", "net_unheard_of0", ["no driver", "spelling"]),
        ("", "net_af_packet0,iface=absent", ["net_af_packet0", "ip link"]),
        ("", "net_memif0,role=client,socket=absent", ["net_memif0", "role=server first"]),
    ] {
        let port = format!("[[port]]\ndevice = {device:?}\naddresses = [\"{SERVER}/24\"]");
        shell.write("bad.toml", format!("{top}\n{port}"));
        assert_refused(&shell, "fastsock up bad.toml", &words);
    }
    assert_refused(&shell, "fastsock up absent.toml", &["cannot read absent.toml"]);
    assert_refused(&shell, "prlimit --fsize=1000000 fastsock up", &["MiB", "ulimit -f"]);
    let without_modules = "unshare --mount sh -c 'mount -t tmpfs none /sys && exec fastsock up'";
    assert_refused(&shell, without_modules, &["/sys/module", "mount sysfs"]);
    Daemon::lab(&shell);
}

#[test]
fn run_becomes_the_program_with_its_descriptors_intact() {
    let stand = Stand::lab();
    let mut program = stand.client.start("sh -c 'echo $$ >&7; exit 42' 7>&1");
    let outcome = program.outcome();
    assert_eq!(outcome.stdout.trim(), program.pid().0.to_string());
    assert_eq!(outcome.status.code(), Some(42));
}

#[test]
fn run_names_what_is_missing() {
    let shell = Shell::isolated();
    assert_refused(&shell, "fastsock run --strict -- true", &["no daemon", "fastsock up"]);
    Daemon::lab(&shell);
    assert_refused(&shell, "fastsock run --host c -- true", &["no host \"c\"", "a, b"]);
    assert_refused(&shell, "fastsock run -- absent", &["cannot run \"absent\""]);
}

#[test]
fn show_tells_of_a_program_its_socket_and_a_drop() {
    let stand = Stand::lab();
    let server = stand.server.serve("socat TCP-LISTEN:7000 PIPE", 7000);
    assert!(!stand.client.attempt(&format!("socat - TCP:{SERVER}:7001")).status.success());

    let (pid, daemon) = (server.pid().0.to_string(), stand.daemon().pid().0.to_string());
    for (topic, words) in [
        ("version", [env!("CARGO_PKG_VERSION"), "DPDK", &daemon]),
        ("interface", ["198.18.0.2/24", "cable lab", "RX_PACKETS"]),
        ("session", ["LISTEN", "socat", &pid]),
        ("apps", ["ON_STACK", "socat", &pid]),
    ] {
        let text = stand.daemon().shell().run(&format!("fastsock show {topic}"));
        assert!(words.iter().all(|word| text.contains(word)), "{text}");
    }
    let counters = stand.daemon().show("errors");
    assert!(counters.iter().any(|counter| counter["host"] == "b" && counter["count"] == 1));
    let ports = stand.daemon().show("interface");
    assert_eq!((&ports[0]["host"], &ports[1]["name"]), (&"a".into(), &"eth0".into()));
    assert_eq!(ports[0]["tx_packets"], ports[1]["rx_packets"]);
    assert_eq!(ports[0]["tx_bytes"], ports[1]["rx_bytes"]);
}
