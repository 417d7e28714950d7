//! The corners of the socket API, and life beside the kernel.

use fastsock_tests::{Daemon, SERVER, Shell, Stand, build_folder, wait_until};

use crate::{GUEST, PYTHON, preload, script};

#[test]
fn the_socket_cases_pass_on_linux_and_on_the_stack() {
    let cases = script(PYTHON, "socket_cases.py");
    Shell::isolated().run(&cases);

    // With the kernel's loopback down, only the stack can have carried them.
    let stand = Stand::lab();
    stand.daemon().shell().run("ip link set lo down");
    stand.client.run(&cases);
    wait_until("all is freed", || stand.daemon().show("apps").is_empty());
}

#[test]
fn sockets_go_to_the_kernel_as_documented() {
    let stand = Stand::lab();
    stand.daemon().shell().with(&preload()).run(&script(PYTHON, "beside_kernel.py"));
}

#[test]
fn the_kernels_own_addresses_do_not_go_to_the_gateway() {
    let config = r#"
        [[port]]
        host = "a"
        cable = "lab"
        addresses = ["198.18.0.1/24", "fd00:18::1/64"]
        [[port]]
        host = "b"
        cable = "lab"
        addresses = ["198.18.0.2/24", "fd00:18::2/64", "198.19.7.1/32", "fd00:18:7::1/128"]
        [[route]]
        host = "a"
        to = "0.0.0.0/0"
        via = "198.18.0.2"
        [[route]]
        host = "a"
        to = "::/0"
        via = "fd00:18::2"
    "#;
    let stand = Stand::on(&Daemon::up(&Shell::isolated(), config));
    stand.daemon().shell().with(&preload()).run(&script(PYTHON, "kernel_addresses.py"));
    // Two handshakes.
    stand.assert_carried(2 * 3 * 54);
}

/// Runs a C program of `tests/guest` that has 1,000 bytes echoed, and must draw no warning.
fn run_against_echo(name: &str) {
    let stand = Stand::lab();
    stand.daemon().shell().run(&script("gcc -Wall -Werror -rdynamic -o client", name));
    let _server = stand.server.serve(&format!("{GUEST} tokio-server {SERVER}:7000"), 7000);
    let outcome = stand.client.attempt(&format!("./client {SERVER} 7000"));
    assert!(outcome.status.success() && outcome.stderr.is_empty(), "{outcome:?}");
    stand.assert_carried(2000);
}

#[test]
fn sendfile_reports_any_errno_of_its_file() {
    run_against_echo("file_errors.c");
}

#[test]
fn the_shim_never_calls_a_programs_function_in_place_of_its_own() {
    run_against_echo("own_symbols.c");

    let (shell, library) = (Shell::isolated(), build_folder().join("libfastsock.so"));
    let list = |tool| shell.run(&format!("{tool} '{}'", library.display()));
    let exports = list("nm --dynamic --defined-only --format=just-symbols");
    let relocations = list("objdump --dynamic-reloc");
    let looked_up = relocations.split(['@', ' ', '\n']);
    let own: Vec<_> = looked_up.filter(|&name| exports.lines().any(|it| it == name)).collect();
    assert!(exports.contains("sigaction") && relocations.contains("malloc"));
    assert!(own.is_empty(), "a program could replace {own:?}");
}

#[test]
fn io_uring_is_refused_unless_it_is_allowed() {
    // The arguments are bad, so a kernel that has the call gives another error.
    let setup = "python3 -c 'from ctypes import *; \
                 CDLL(None, use_errno=True).syscall(425, 0, None); print(get_errno())'";
    let (plain, enosys) = (Shell::isolated(), "38\n");
    let preloaded = plain.with(&preload());
    assert_eq!(preloaded.run(setup), enosys);
    assert_eq!(preloaded.with("env FASTSOCK_IO_URING=0").run(setup), enosys);
    assert_eq!(preloaded.with("env FASTSOCK_IO_URING=1").run(setup), plain.run(setup));
    if plain.run(setup) == enosys {
        crate::skip("this kernel has no io_uring to refuse");
    }
}
