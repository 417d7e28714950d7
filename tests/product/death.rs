//! SIGKILL, of a program and of the daemon.

use fastsock_tests::{Daemon, Process, SERVER, Signal, Stand, wait_until};

use crate::{GUEST, iperf3};

/// Too much to finish before the kill.
const ENDLESS: u64 = 1 << 40;

/// A server and its client, once bytes are moving both ways.
fn busy_pair(stand: &Stand) -> [Process; 2] {
    let server =
        stand.server.serve(&format!("{GUEST} seeded-server {SERVER}:7000 {ENDLESS}"), 7000);
    let client = stand.client.start(&format!("{GUEST} seeded-client {SERVER}:7000 {ENDLESS}"));
    wait_until("bytes move", || stand.daemon().total("session", "bytes_received") > 1 << 20);
    [server, client]
}

#[test]
fn a_killed_program_loses_its_connections_and_all_that_it_held() {
    let stand = Stand::lab();
    let (daemon, pid) = (stand.daemon(), stand.daemon().pid());
    let (files, mappings) = (pid.open_files(), pid.shared_mappings());

    // The second round finds the port free again.
    for victim in [0, 1] {
        let mut pair = busy_pair(&stand);
        pair[victim].pid().signal(Signal::SIGKILL);
        let survivor = pair[1 - victim].outcome();
        assert!(
            survivor.stderr.contains("ConnectionReset") || survivor.stderr.contains("BrokenPipe")
        );
        wait_until("nothing is left of them", || {
            daemon.open_sessions().is_empty() && daemon.show("apps").is_empty()
        });
        wait_until("the daemon has let go of them", || {
            pid.open_files() <= files && pid.shared_mappings() == mappings
        });
    }
}

#[test]
fn the_peer_of_a_killed_idle_program_sees_the_end_of_the_stream() {
    let stand = Stand::lab();
    let server = stand.server.serve("socat -u TCP-LISTEN:7000 -", 7000);
    let client = stand.client.start(&format!("socat PIPE TCP:{SERVER}:7000"));
    wait_until("they are connected", || !stand.server.listens_on(7000));
    client.pid().signal(Signal::SIGKILL);
    server.finish();
}

#[test]
fn a_killed_daemon_gives_programs_an_error_and_the_next_one_starts() {
    let stand = Stand::lab();
    let mut accepting = stand.server.serve(&format!("{GUEST} seeded-server {SERVER}:7001 1"), 7001);
    let mut selecting = stand.server.serve("socat TCP-LISTEN:7002 PIPE", 7002);
    let reading = stand.client.start(&format!("curl -sS gopher://{SERVER}:7002"));
    wait_until("they are connected", || !stand.server.listens_on(7002));
    let busy = busy_pair(&stand);

    stand.daemon().pid().signal(Signal::SIGKILL);
    // Before 1.8, socat takes a reset for the end of the stream.
    let ended = selecting.outcome();
    assert!(ended.status.success() || ended.stderr.contains("Connection reset"), "{ended:?}");
    for mut program in busy.into_iter().chain([reading]) {
        let outcome = program.outcome();
        let errors = ["Connection reset", "Broken pipe", "Network is down"];
        assert!(errors.iter().any(|error| outcome.stderr.contains(error)), "{outcome:?}");
    }

    let stand = Stand::on(&Daemon::lab(stand.daemon().shell()));
    wait_until("the listener is back", || accepting.has_ended() || stand.server.listens_on(7001));
    stand.client.run(&format!("{GUEST} seeded-client {SERVER}:7001 1"));
    accepting.finish();
    iperf3::measure(&stand, &stand.client, &format!("-c {SERVER}"));
}
