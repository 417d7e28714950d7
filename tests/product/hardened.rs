//! Programs under seccomp filters, Valgrind and AddressSanitizer, and those that check what they are passed.

use fastsock_tests::{Process, SERVER, Shell, Stand};

use crate::{GUEST, PYTHON, script};

/// The lab with an echo server, and a C program of `tests/guest` built as `client`.
fn stand_with(name: &str, flags: &str) -> (Stand, Process) {
    let stand = Stand::lab();
    stand.daemon().shell().run(&format!("{} {flags}", script("gcc -Wall -Werror -o client", name)));
    let server = stand.server.serve(&format!("{GUEST} tokio-server {SERVER}:7000"), 7000);
    (stand, server)
}

#[track_caller]
fn run_silently(shell: &Shell, line: &str) {
    let outcome = shell.attempt(line);
    assert!(outcome.status.success() && outcome.stderr.is_empty(), "{outcome:?}");
}

#[test]
fn signals_and_masks_work_with_and_without_a_narrow_filter() {
    let (stand, _server) = stand_with("signals.c", "");
    for mode in ["", "filter"] {
        run_silently(&stand.client, &format!("./client {SERVER} 7000 {mode}"));
    }
    stand.assert_carried(2 * 2000);
}

#[test]
fn sockets_open_and_move_to_the_kernel_under_a_filter_without_dup() {
    let (stand, _server) = stand_with("without_dup.c", "");
    let line = format!("fastsock run --host a -- ./client {SERVER} 7000");
    run_silently(stand.daemon().shell(), &line);
    stand.assert_carried(2000);
}

#[test]
fn a_filter_binds_only_the_threads_that_have_it() {
    let (stand, _server) = stand_with("filter_scope.c", "-pthread");
    run_silently(&stand.client, &format!("./client {SERVER} 7000"));
    stand.assert_carried(2 * 2000);
}

#[test]
fn a_long_wait_survives_an_inherited_filter_that_is_older_than_futex_waitv() {
    let (stand, _server) = stand_with("filter_scope.c", "-pthread");
    let program = format!(
        "import socket, struct
echo = socket.create_connection(('{SERVER}', 7000))
echo.sendall(bytes(1000))
echo.recv(1000, socket.MSG_WAITALL)
echo.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack('qq', 1, 0))
try: echo.recv(1)
except BlockingIOError: pass"
    );
    stand.client.write("wait.py", program);
    run_silently(&stand.client, &format!("./client exec {PYTHON} wait.py"));
    stand.assert_carried(2000);
}

#[test]
fn a_program_runs_under_valgrind() {
    let (stand, _server) = stand_with("signals.c", "");
    // Memcheck takes the padding of Rust's enums for undefined values, depending on the build.
    let valgrind = "valgrind --quiet --read-inline-info=no --undef-value-errors=no";
    run_silently(&stand.client, &format!("{valgrind} ./client {SERVER} 7000"));
    stand.assert_carried(2000);
}

#[test]
fn address_sanitizer_starts_and_checks_a_sessions_buffers() {
    let (stand, _server) = stand_with("signals.c", "-fsanitize=address");
    for wrapper in ["", "env -u ASAN_OPTIONS"] {
        run_silently(&stand.client, &format!("{wrapper} ./client {SERVER} 7000"));
    }
    stand.assert_carried(2 * 2000);
    let line = format!("env ASAN_OPTIONS=symbolize=0 ./client {SERVER} 7000 overflow");
    assert!(stand.client.attempt(&line).stderr.contains("heap-buffer-overflow"));
}

#[test]
fn a_passed_socket_keeps_its_inode_also_through_pidfd_spawn() {
    let shell = Shell::isolated();
    shell.run(&script("gcc -Wall -Werror -DSTAND_IN -shared -fPIC -o spawn.so", "passing.c"));
    let (stand, _server) = stand_with("passing.c", &shell.path("spawn.so").display().to_string());
    run_silently(&stand.client, &format!("./client {SERVER} 7000"));
    stand.assert_carried(6 * 2000);
}
