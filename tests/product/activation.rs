//! Sockets that a program without the shim has opened and passed on.

use fastsock_tests::{Daemon, SERVER, SERVER6, Shell, Signal, Stand, wait_until};

use crate::{PYTHON, script};

fn activated(arguments: &str) -> String {
    format!("{} {arguments}", script(PYTHON, "activated.py"))
}

#[track_caller]
fn assert_echoes(client: &Shell, to: &str) {
    let line = format!("bash -c 'exec 3<>/dev/{to}; printf hello >&3; head -c 5 <&3'");
    assert_eq!(client.run(&line), "hello");
}

#[test]
fn systemds_sockets_hear_the_stack_and_the_kernel() {
    let stand = Stand::lab();
    let kernel = stand.daemon().shell();
    for (protocol, kind, mode, port) in [
        ("tcp", "", "", 7000),
        ("tcp", "", "--strict", 7001),
        ("udp", "--datagram", "", 7002),
        ("udp", "--datagram", "--strict", 7003),
    ] {
        let server = format!("fastsock run --host b {mode} -- {}", activated("serve 3"));
        let activate = format!("systemd-socket-activate -E FASTSOCK_DIR {kind} -l {port}");
        let mut server = kernel.start(&format!("{activate} {server} 2>&1"));
        server.await_output("Listening on");
        assert_echoes(kernel, &format!("{protocol}/127.0.0.1/{port}"));
        for address in [SERVER, SERVER6] {
            assert_echoes(&stand.client, &format!("{protocol}/{address}/{port}"));
        }
    }
    stand.assert_carried(8 * 2 * 47);
}

#[test]
fn a_freely_bound_listener_passes_through_a_script_and_waits_for_the_daemon() {
    let shell = Shell::isolated();
    let script = format!("sh -c \"ls >/dev/null; {}\"", activated("serve 3 4"));
    let line = activated(&format!("open {SERVER} fastsock run --host b -- {script}"));
    let mut early = shell.start(&line);
    early.await_output("serving");
    let stand = Stand::on(&Daemon::lab(&shell));
    wait_until("it listens", || stand.server.listens_on(7000));
    assert_echoes(&stand.client, &format!("tcp/{SERVER}/7000"));
    stand.assert_carried(10);

    let stand = Stand::lab();
    let _server = stand.daemon().shell().start(&line);
    wait_until("it listens", || stand.server.listens_on(7000));
    assert_echoes(&stand.client, &format!("tcp/{SERVER}/7000"));
    stand.assert_carried(10);
}

#[test]
fn a_listener_that_stays_in_the_kernel_is_reported_once() {
    let stand = Stand::lab();
    let warnings = |address: &str| {
        let line = format!("open {address} fastsock run --host b -- sh -c '/bin/true; /bin/true'");
        let outcome = stand.daemon().shell().attempt(&activated(&line));
        assert!(outcome.status.success());
        outcome.stderr
    };
    let about = |address| {
        format!(
            "fastsock: the inherited TCP socket at {address}:7000 is heard in the kernel alone:"
        )
    };
    assert_eq!(warnings("127.0.0.1"), "");
    let foreign = "198.19.0.1";
    let expected = format!("{} the stack's host does not have that address\n", about(foreign));
    assert_eq!(warnings(foreign), expected);

    let _first = stand.server.serve("socat TCP-LISTEN:7000 PIPE", 7000);
    let expected =
        format!("{} on the stack: Address already in use (os error 98)\n", about(SERVER));
    assert_eq!(warnings(SERVER), expected);
}

#[test]
fn a_listener_with_restricted_access_is_not_put_on_the_wire() {
    let stand = Stand::lab();
    for (how, reason) in [
        ("namespace", "another network namespace"),
        ("filter", "a socket filter"),
        ("ttl", "a minimum TTL"),
        ("hops", "a minimum TTL"),
    ] {
        let server = format!("fastsock run --host b -- {}", activated("serve 4"));
        let line = activated(&format!("restrict {how} {server} 2>&1"));
        let mut server = stand.daemon().shell().start(&line);
        server.await_output("serving");
        server.await_output(reason);
        assert!(!stand.server.listens_on(7000), "{how}");
        server.pid().signal(Signal::SIGKILL);
        server.outcome();
    }
}

#[test]
fn a_service_with_a_private_network_hears_the_stack_on_the_hosts_listener() {
    let stand = Stand::lab();
    let server = format!("unshare --net fastsock run --host b -- {}", activated("serve 3"));
    let _server = stand.daemon().shell().start(&activated(&format!("open 0.0.0.0 {server}")));
    wait_until("it listens", || stand.server.listens_on(7000));
    assert_echoes(&stand.client, &format!("tcp/{SERVER}/7000"));
    stand.assert_carried(10);
}

#[test]
fn a_child_that_only_inherits_sockets_leaves_their_flags_alone() {
    let shell = Shell::isolated();
    let line = activated("lend fastsock run --host b -- sh -c '/bin/true; /bin/true'");
    shell.run(&line);
    Daemon::lab(&shell);
    shell.run(&line);
}

#[test]
fn accept_need_not_block_on_a_listener_that_was_inherited_blocking() {
    let stand = Stand::lab();
    let program = activated("drain");
    let line = format!("open 0.0.0.0 fastsock run --host b -- sh -c \"{program}; true\"");
    let mut server = stand.daemon().shell().start(&activated(&line));
    server.await_output("serving");
    assert_echoes(&stand.client, &format!("tcp/{SERVER}/7000"));
    stand.assert_carried(10);
}
