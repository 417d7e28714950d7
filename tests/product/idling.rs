//! The stack's own account of its load.

use fastsock_tests::{SERVER, wait_until};

use crate::{crowd, lab_with};

/// A polling lcore fills its CPU whatever it has to do.
#[test]
fn the_load_figure_tells_polling_from_work() {
    const WATCHED_US: u64 = 300_000;
    let stand = lab_with("idle = 'poll'");
    let total = |field| stand.daemon().total("runtime", field);
    let _server = crowd::serve(&stand.server, 7000, "1000");
    let mut client = crowd::start(&stand.client, "hold", 7000, "1000");
    client.await_output("dialled");
    wait_until("all are connected", || stand.daemon().open_sessions().len() > 2000);

    let busy_share = || {
        let (running, busy) = (total("running_us"), total("busy_us"));
        wait_until("it has run a while", || total("running_us") > running + WATCHED_US);
        (total("busy_us") - busy) as f64 / WATCHED_US as f64
    };
    wait_until("polling counts as no work", || busy_share() < 0.05);
    let _sink = stand.server.serve("iperf3 -s", 5201);
    let _source = stand.client.start(&format!("iperf3 -c {SERVER} -t 60"));
    wait_until("a transfer counts as work", || busy_share() > 0.05);
}
