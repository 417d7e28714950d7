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
    wait_until("no timer is left", || total("connection_memory") == 0);

    let (busy, running) = (total("busy_us"), total("running_us"));
    wait_until("it has polled a while", || total("running_us") > running + WATCHED_US);
    let idle = total("busy_us") - busy;
    assert!(idle < WATCHED_US / 20, "{idle} µs of polling counted as work");

    // No CPU copies 200 MB, twice, in less.
    const MIN_US: u64 = 2000;
    let busy = total("busy_us");
    crate::iperf3::measure(&stand, &stand.client, &format!("-c {SERVER}"));
    let work = total("busy_us") - busy;
    assert!(work > MIN_US && work <= total("elapsed_us"), "a transfer took {work} µs");
}
