//! Programs that merely inherit the preload.

use fastsock_tests::{Daemon, Shell};

use crate::preload;

const PROGRAMS: [&str; 5] = [
    "bash -c 'echo $(echo a | tr a b); exec 5</dev/null; (exit 3)'",
    "ls / /absent",
    "ls /proc/self/fd",
    "gdb -nx -batch -ex 'handle all nostop' -ex run -ex 'print $_exitcode' /bin/false | tail -n 1",
    "python3 -c 'import subprocess, sys; print(subprocess.getoutput(\"echo a\")); sys.exit(4)'",
];

#[test]
fn programs_without_sockets_behave_as_they_do_without_the_shim() {
    let plain = Shell::isolated();
    let preloaded = plain.with(&preload());
    let expected = PROGRAMS.map(|line| plain.attempt(line));
    assert_eq!(PROGRAMS.map(|line| preloaded.attempt(line)), expected, "with no daemon");
    Daemon::lab(&plain);
    assert_eq!(PROGRAMS.map(|line| preloaded.attempt(line)), expected, "with a daemon");
}
