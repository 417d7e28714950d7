//! `show session`'s filters and accept queues, and the metrics of TCP.

use fastsock_tests::{CLIENT, SERVER, number_after, wait_until};
use serde_json::Value;

use crate::commands::assert_refused;
use crate::{PYTHON, lab_with};

/// Accepts one connection on port 7000, and none on 7001.
const SERVE: &str = "import signal, socket
slow, idle = socket.create_server(('', 7000), backlog=2), socket.create_server(('', 7001))
taken = slow.accept()
print('accepted', flush=True)
signal.pause()";

#[test]
fn a_listener_that_falls_behind_shows_in_its_row_and_in_the_metrics() {
    let stand = lab_with("lcores = [0, 1]\nmetrics = 9464");
    let (daemon, shell) = (stand.daemon(), stand.daemon().shell());
    stand.server.write("serve.py", SERVE);
    let mut server = stand.server.serve(&format!("{PYTHON} serve.py"), 7001);
    let dial = |port| stand.client.start(&format!("socat -u TCP:{SERVER}:{port} -"));
    let show = |filter: &str| daemon.show(&format!("session {filter}"));
    let listener = |port| show(&format!("--state listen --port {port}")).remove(0);
    let mut clients = vec![dial(7000)];
    server.await_output("accepted");
    for queued in 1..=3 {
        clients.push(dial(7000));
        wait_until("it is queued", || listener(7000)["accept_queue"] == queued);
    }
    clients.push(dial(7000));
    wait_until("the queue overflows", || listener(7000)["overflows"] != 0);
    // Without its SYN-ACK, a connection stays half-open.
    shell.write("deny.acl", format!("deny tcp to {CLIENT}/32"));
    shell.run("fastsock acl load deny.acl --host a");
    clients.push(dial(7001));
    wait_until("it is half-open", || listener(7001)["half_open"] == 1);

    let fields =
        |row: Value| ["accept_queue", "backlog", "half_open", "accepts"].map(|it| row[it].clone());
    assert_eq!(fields(listener(7000)), [3, 2, 0, 4]);
    assert_eq!(listener(7001)["overflows"], 0);
    for (filter, count) in [
        ("", 13),
        ("--port 7000", 10),
        ("--port 7000,7001 --host b", 7),
        ("--state SYN_RECV,syn-sent", 3),
        ("--program socat", 6),
        ("--program python3 --state established", 4),
        ("--program socat --host b", 0),
    ] {
        assert_eq!(show(filter).len(), count, "{filter}");
    }
    assert!(shell.run("fastsock show session --port 7000").contains("ACCEPT_QUEUE"));
    assert!(shell.attempt("fastsock show session --state open").stderr.contains("close-wait"));
    assert_refused(shell, "fastsock show session --host c", &["no host", "a, b"]);

    shell.run("curl -fsS -o page 127.0.0.1:9464/metrics");
    let value = |series: &str| number_after(&format!("fastsock_{series}"), &shell.read("page"));
    let in_state = |state| value(&format!(r#"tcp_sockets{{host="b",state="{state}"}}"#));
    assert_eq!(
        ["ESTABLISHED", "LISTEN", "SYN-RECEIVED", "CLOSING"].map(in_state),
        [4., 2., 1., 0.]
    );
    assert_eq!(value(r#"tcp_accepts_total{host="b"}"#), 4.0);
    let of_slow = |name| {
        value(&format!(r#"listener_{name}{{host="b",local="0.0.0.0:7000",program="python3"}}"#))
    };
    assert_eq!(["accept_queue", "backlog", "accepts_total"].map(of_slow), [3., 2., 4.]);
    assert!(of_slow("overflows_total") >= 1.0);
}
