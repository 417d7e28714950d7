//! Current releases of Node and uvloop, whose libuv would use io_uring.

use super::{Machine, fetched, url_hosts};
use crate::{MIB, PYTHON, random_file, script};

const CONNECTIONS: u64 = 10;

/// `server` echoes HTTP request bodies and datagrams on port 7000.
fn assert_echoes(machine: &Machine, server: &str) {
    random_file(&machine.client, "body", MIB);
    let mut server = machine.server.start(server);
    server.await_output("serving");
    for host in url_hosts() {
        let urls = format!("'http://{host}:7000/[1-{CONNECTIONS}]' -o 'copy#1'");
        machine
            .client
            .run(&format!("curl -fsS -Z --parallel-immediate --data-binary @body {urls}"));
        for copy in 1..=CONNECTIONS {
            machine.client.run(&format!("cmp body copy{copy}"));
        }
        let path = format!("/dev/udp/{}/7000", host.trim_matches(['[', ']']));
        let ask = format!("bash -c 'exec 3<>{path}; printf hello >&3; head -c 5 <&3'");
        assert_eq!(machine.client.run(&ask), "hello");
    }
    machine.assert_served(4 * CONNECTIONS * MIB);
}

in_both_modes!(
    #[ignore = "in `make test-servers`"]
    node
);
fn node(machine: &Machine) {
    assert_echoes(machine, &script(&fetched("node/bin/node"), "cluster_echo.js"));
}

in_both_modes!(
    #[ignore = "in `make test-servers`"]
    uvloop
);
fn uvloop(machine: &Machine) {
    let python = format!("env PYTHONPATH={} {PYTHON}", fetched("uvloop"));
    assert_echoes(machine, &script(&python, "uvloop_echo.py"));
}
