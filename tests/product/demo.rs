//! `fastsock demo`.

use std::os::unix::process::ExitStatusExt;

use fastsock_tests::{Shell, Signal, build_folder, is_root, number_after};
use nix::sys::signal::killpg;

/// With a `TMPDIR` to watch.
fn demo_shell() -> Shell {
    let shell = Shell::isolated();
    shell.run("mkdir -m 777 tmp");
    shell.with(&format!("env TMPDIR={}", shell.path("tmp").display()))
}

#[test]
fn the_demo_needs_no_rights_and_cleans_up() {
    let shell = demo_shell();
    // The checkout may be closed to other users.
    let build = build_folder().display();
    shell.run(&format!("cp '{build}/fastsock' '{build}/libfastsock.so' ."));
    let user = if is_root() { "--reuid 65534 --regid 65534 --clear-groups" } else { "" };
    let nobody = shell.with(&format!("setpriv {user} --bounding-set -all --inh-caps -all"));
    let output = nobody.run("./fastsock demo");

    let summary = output.lines().find(|line| line.contains("receiver")).expect(&output);
    assert!(summary.contains("bits/sec") && number_after("cable:", summary) > 1000.0, "{output}");
    assert_eq!(shell.run("ls -A tmp"), "");
}

#[test]
fn ctrl_c_leaves_nothing_of_the_demo() {
    let shell = demo_shell();
    let mut demo = shell.start("fastsock demo");
    demo.await_output("cable:");
    let programs = demo.pid().children();
    assert_eq!(programs.len(), 2);

    killpg(nix::unistd::Pid::from_raw(demo.pid().0 as i32), Signal::SIGINT).unwrap();
    assert_eq!(demo.outcome().status.signal(), Some(Signal::SIGINT as i32));
    assert!(programs.iter().all(|program| !program.is_alive()));
    assert_eq!(shell.run("ls -A tmp"), "");
}
