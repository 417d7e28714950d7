//! CPython's own socket tests: what passes on the kernel must pass on the stack.

use std::collections::BTreeSet;

use fastsock_tests::{Process, Shell, Stand};

/// Tests that fail for a reason that `docs/sockets.md` gives.
const KNOWN_DIFFERENCES: &[&str] = &[];

fn start(shell: &Shell, suite: &str) -> Process {
    // A vsock reaches beyond the network namespace.
    let options = "--ignore '*VSOCK*' --timeout 300 --junit-xml report.xml";
    shell.start(&format!("python3 -B -m test {options} {suite}")).slow()
}

/// In the report, only a test that passed is an empty element.
fn passed(shell: &Shell) -> BTreeSet<String> {
    let report = shell.read("report.xml");
    let cases = report.split("<testcase name=\"").skip(1);
    let good = cases
        .filter(|case| !["<skipped", "<error", "<failure"].iter().any(|tag| case.contains(tag)));
    good.map(|case| case.split('"').next().unwrap().to_owned()).collect()
}

fn passes_as_on_the_kernel(suite: &str) -> Stand {
    let (kernel, stand) = (Shell::isolated(), Stand::lab());
    let mut runs = [start(&kernel, suite), start(&stand.client, suite)];
    runs.iter_mut().for_each(|run| _ = run.outcome());
    let (expected, actual) = (passed(&kernel), passed(&stand.client));
    assert!(!expected.is_empty(), "nothing passed on the kernel");
    let is_new = |test: &&String| !KNOWN_DIFFERENCES.iter().any(|known| test.ends_with(known));
    let failures: Vec<_> = expected.difference(&actual).filter(is_new).collect();
    assert!(
        failures.is_empty(),
        "of {}, these pass only on the kernel: {failures:#?}",
        expected.len()
    );
    stand
}

#[test]
fn test_socket() {
    passes_as_on_the_kernel("test_socket");
}

#[test]
fn test_selectors_epoll_and_poll() {
    passes_as_on_the_kernel("test_selectors test_epoll test_poll");
}

#[test]
fn test_asyncio() {
    passes_as_on_the_kernel("test_asyncio");
}
