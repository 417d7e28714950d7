//! The configured limits, and what one user's programs cannot do to another's.

use fastsock_tests::{CLIENT, SERVER, Shell, Stand, is_root, number_after, wait_until};

use crate::{MIB, PYTHON, crowd, lab_with};

const NOBODY: u32 = 65534;

/// Runs `statements` with `socket` imported, and returns the name of the error that ends them.
pub(crate) fn error_of(shell: &Shell, statements: &str) -> String {
    let caught = "except OSError as error: print(errno.errorcode[error.errno])";
    shell.write(
        "try.py",
        format!("import errno, os\nfrom socket import *\ntry: {statements}\n{caught}\n"),
    );
    shell.run(&format!("{PYTHON} try.py")).trim().to_owned()
}

#[track_caller]
fn assert_still_serves(stand: &Stand, port: u16) {
    let server = crowd::serve(&stand.server, port, "3");
    crowd::start(&stand.client, "visit", port, "3").finish();
    server.finish();
}

#[test]
fn sessions_past_the_limit_are_refused_until_some_close() {
    let stand = lab_with("limits.sessions = 50");
    let many = "[create_server(('', 8000 + n)) for n in range(51)]";
    assert_eq!(error_of(&stand.server, many), "ENOBUFS");
    assert_eq!(stand.daemon().counter("app_sessions_exhausted"), 1);
    wait_until("they have closed", || stand.daemon().open_sessions().is_empty());
    assert_still_serves(&stand, 7000);
}

#[test]
fn a_program_that_fills_its_memory_holds_up_nobody_else() {
    let stand = lab_with("limits.application_memory = '4M'");
    let _deaf = crowd::serve(&stand.server, 7000, "200 200");
    let flood = format!(
        "from socket import *\nall = [create_connection(('{SERVER}', 7000)) for _ in range(200)]\n\
         while True:\n for each in all:\n  try: each.send(bytes(900_000), MSG_DONTWAIT)\n  \
         except BlockingIOError: pass"
    );
    stand.client.write("flood.py", flood);
    let mut writer = stand.client.start(&format!("{PYTHON} flood.py"));
    wait_until("its pool is empty", || stand.daemon().counter("app_send_memory_exhausted") > 100);
    assert!(!writer.has_ended(), "a write gives no error but EAGAIN");
    for app in stand.daemon().show("apps") {
        assert!(app["buffer_bytes"].as_u64().unwrap() <= 4 * MIB, "{app}");
    }
    assert_still_serves(&stand, 7001);
}

#[test]
fn a_reader_that_has_run_out_of_memory_lets_the_lcore_sleep() {
    let stand = lab_with("limits.application_memory = '2M'");
    let _deaf = crowd::serve(&stand.server, 7000, "70 100");
    let flood = format!("socat -u /dev/zero TCP:{SERVER}:7000");
    let _senders = [(); 70].map(|()| stand.client.start(&flood));
    let tries = || stand.daemon().counter("app_receive_memory_exhausted");
    wait_until("the memory is full", || tries() > 0);
    let slept = || stand.daemon().pid().sleeps();
    let before = slept();
    // Asking the daemon nothing meanwhile. An lcore that spins on the full memory never sleeps.
    wait_until("the lcore sleeps between tries", || slept() > before + 20);
}

#[test]
fn a_user_with_too_many_programs_is_told_which_limit_to_raise() {
    // An application holds three, and one more once it has slept.
    let stand = lab_with("limits.control_connections = 8");
    let held = [7000, 7001].map(|port| crowd::serve(&stand.server, port, "1 1"));
    let refused = stand.client.attempt(&format!("{PYTHON} -c 'import socket; socket.socket()'"));
    assert!(refused.stderr.contains("limits.control_connections"), "{refused:?}");
    assert!(stand.daemon().counter("app_control_connections_exhausted") > 0);
    drop(held);
    wait_until("they have gone", || stand.daemon().show("apps").is_empty());
    assert_still_serves(&stand, 7002);
}

#[test]
fn a_member_of_the_group_can_use_the_stack_and_no_more() {
    if !is_root() {
        return crate::skip("only root can run programs as another user");
    }
    let stand = lab_with(&format!("group = {NOBODY}"));
    // That user may have no way to the build folder.
    let (shell, build) = (stand.daemon().shell(), fastsock_tests::build_folder().display());
    shell.run(&format!("cp '{build}/fastsock' '{build}/libfastsock.so' ."));
    let become_nobody = format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups");
    let on_stack = "./fastsock run --strict --host b --";
    let (guest, guest_on_stack) =
        (shell.with(&become_nobody), shell.with(&format!("{become_nobody} {on_stack}")));

    assert_eq!(error_of(&guest_on_stack, "create_server(('', 1024))"), "");
    assert_eq!(error_of(&guest_on_stack, "create_server(('', 80))"), "EACCES");
    assert_eq!(stand.daemon().counter("app_low_port_denied"), 1);
    let capable = "--inh-caps +net_bind_service --ambient-caps +net_bind_service";
    let capable = shell.with(&format!("{become_nobody} {capable} {on_stack}"));
    assert_eq!(error_of(&capable, "create_server(('', 80))"), "");

    let _roots = stand.server.serve("socat TCP-LISTEN:7000,reuseport,reuseaddr PIPE", 7000);
    assert_eq!(
        error_of(&guest_on_stack, "create_server(('', 7000), reuse_port=True)"),
        "EADDRINUSE"
    );

    guest.run("./fastsock show session");
    for change in [
        "route add 198.19.0.0/16 via 198.18.0.2",
        "acl clear",
        "capture",
        "clear errors",
        "set int state eth0 down",
        "down",
    ] {
        let outcome = guest.attempt(&format!("./fastsock {change}"));
        assert!(outcome.stderr.contains("root"), "{change}: {outcome:?}");
    }
    assert!(stand.server.listens_on(7000));
}

/// The kernel refuses the daemon any more private memory, as it would under strict overcommit.
#[test]
fn a_daemon_whose_allocations_fail_keeps_its_connections_and_recovers() {
    let stand = Stand::lab();
    let (daemon, pid) = (stand.daemon(), stand.daemon().pid().0);
    let server = crowd::serve(&stand.server, 7000, "10");
    let mut early = crowd::start(&stand.client, "hold", 7000, "10");
    early.await_output("dialled");
    let data =
        daemon.shell().run(&format!("awk '/VmData/ {{ print $2 * 1024 }}' /proc/{pid}/status"));
    daemon
        .shell()
        .run(&format!("prlimit --pid {pid} --data={:.0}:", data.trim().parse::<f64>().unwrap()));

    let many = format!(
        "own = create_server(('', 7001), backlog=4096); \
         all = [(create_connection(('{CLIENT}', 7001), 0.5), own.accept()) for _ in range(450)]"
    );
    stand.client.write("many.py", format!("from socket import *\n{many}"));
    assert!(!stand.client.attempt(&format!("{PYTHON} many.py")).status.success());
    assert!(daemon.counter("tcp_no_memory") > 0);
    crowd::pass(&mut early, "dialled");
    crowd::pass(&mut early, "echoed");
    _ = (early.finish(), server.finish());

    daemon.shell().run(&format!("prlimit --pid {pid} --data=unlimited:"));
    let refused = format!("create_connection(('{SERVER}', 9))");
    wait_until("it connects again", || error_of(&stand.client, &refused) == "ECONNREFUSED");
    assert_still_serves(&stand, 7002);
}

#[test]
fn the_daemon_returns_the_memory_of_a_crowd_that_has_gone() {
    let stand = Stand::lab();
    let (pid, server) = (stand.daemon().pid(), crowd::serve(&stand.server, 7000, "8000"));
    let private = || {
        number_after(
            "RssAnon:",
            &stand.daemon().shell().run(&format!("cat /proc/{}/status", pid.0)),
        )
    };
    let before = private();
    let mut client = crowd::start(&stand.client, "hold", 7000, "8000");
    crowd::pass(&mut client, "dialled");
    client.await_output("echoed");
    let taken = private() - before;
    crowd::pass(&mut client, "echoed");
    _ = (client.finish(), server.finish());
    assert!(taken > 16_000.0, "{taken} KiB");
    wait_until("the memory is back", || private() - before < taken / 2.0);
}
