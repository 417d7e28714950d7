//! Language runtimes with event loops of their own. Each client checks its echoes.

use fastsock_tests::{SERVER, Stand};

use crate::{GUEST, MIB, script};

const CONNECTIONS: u64 = 50;

/// `server` and `client` take the address last; the client then takes a count and a size.
fn echoes(server: &str, client: &str) {
    let stand = Stand::lab();
    let _server = stand.server.serve(&format!("{server} {SERVER}:7000"), 7000);
    stand.client.run(&format!("{client} {SERVER}:7000 {CONNECTIONS} {MIB}"));
    stand.assert_carried(2 * CONNECTIONS * MIB);
}

#[test]
fn python_asyncio() {
    let program = script("python3", "asyncio_echo.py");
    echoes(&program, &program);
}

#[test]
fn node_http() {
    let program = script("node", "http_echo.js");
    echoes(&program, &program);
}

#[test]
fn tokio() {
    echoes(&format!("{GUEST} tokio-server"), &format!("{GUEST} tokio-client"));
}
