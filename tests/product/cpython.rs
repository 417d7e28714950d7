//! CPython's own socket tests: what passes on the kernel must pass on the stack.

use std::collections::BTreeSet;

use fastsock_tests::{Process, Shell, Stand, wait_until};

/// A vsock reaches beyond the network namespace, and where the kernel has no UDP-Lite those tests
/// break off the whole run. Neither kind of socket is ever on the stack.
const LEFT_OUT: &str = "--ignore '*VSOCK*' --ignore '*UDPLITE*'";
/// It needs a write on loopback to have arrived when the call returns, which `docs/sockets.md`
/// lists as a difference. It passes whenever the stack is quicker than Python.
const NEEDS_INSTANT_LOOPBACK: &str = "--ignore test_control_and_wait";

fn start(shell: &Shell, suites: &str) -> Process {
    let options = format!(
        "{LEFT_OUT} {NEEDS_INSTANT_LOOPBACK} --verbose --timeout 500 --junit-xml report.xml"
    );
    shell.start(&format!("python3 -B -m test {options} {suites}")).slow()
}

fn passed(shell: &Shell) -> BTreeSet<String> {
    let report = shell.read("report.xml");
    let cases = report.split("<testcase name=\"").skip(1);
    let is_good =
        |case: &&str| !["<skipped", "<error", "<failure"].iter().any(|t| case.contains(t));
    cases.filter(is_good).map(|case| case.split('"').next().unwrap().to_owned()).collect()
}

fn passes_as_on_the_kernel(suites: &str) {
    let (kernel, stand) = (Shell::isolated(), Stand::lab());
    let mut runs = [start(&kernel, suites), start(&stand.client, suites)];
    wait_until("it has used the stack", || stand.daemon().total("apps", "on_stack") > 0);
    runs.iter_mut().for_each(|run| _ = run.outcome());

    let (expected, actual) = (passed(&kernel), passed(&stand.client));
    println!("{} pass on the kernel, {} on the stack", expected.len(), actual.len());
    assert!(expected.len() > 50, "the suite did not run");
    let failures: Vec<_> = expected.difference(&actual).collect();
    assert!(failures.is_empty(), "these pass only on the kernel: {failures:#?}");
}

#[test]
fn test_socket() {
    passes_as_on_the_kernel("test_socket");
}

#[test]
fn test_epoll_poll_and_selectors() {
    passes_as_on_the_kernel("test_epoll test_poll test_selectors");
}

#[test]
fn test_asyncio() {
    passes_as_on_the_kernel("test_asyncio");
}
