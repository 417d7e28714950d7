//! Sockets on two lcores. `make test` also runs the nginx tests so.

use fastsock_tests::{Daemon, SERVER, Shell, Stand};

use crate::{crowd, lab_with};

const TWO: &str = "lcores = [0, 1]";

#[test]
fn each_lcore_takes_about_half_of_the_connections() {
    let stand = lab_with(TWO);
    let _server = crowd::serve(&stand.server, 7000, "10000");
    let mut client = crowd::start(&stand.client, "hold", 7000, "10000");
    crowd::pass(&mut client, "dialled");
    client.await_output("echoed");
    let sessions = stand.daemon().show("session");
    for (host, lcore) in [("a", 0), ("a", 1), ("b", 0), ("b", 1)] {
        let is_there = |it: &&serde_json::Value| it["host"] == host && it["lcore"] == lcore;
        let share = sessions.iter().filter(is_there).count();
        assert!((4000..=6000).contains(&share), "lcore {lcore} has {share} of host {host}'s");
    }
    assert_eq!(stand.daemon().counter("handed_off"), 0, "the cable's hash is the stack's");
}

#[test]
fn connections_made_one_after_another_are_accepted_in_that_order() {
    let stand = lab_with(TWO);
    let mut server = crowd::start(&stand.server, "places", 7000, "2000");
    server.await_output("listening");
    crowd::start(&stand.client, "queue", 7000, "2000").finish();
    stand.assert_carried(4 * 2000);
}

/// A port that the program chooses hashes to any lcore, so half of these are handed over.
#[test]
fn one_listener_hears_every_source_port() {
    let stand = lab_with(TWO);
    let programs = [(7000, 20_000), (7001, 22_000)].map(|(port, source)| {
        let server = crowd::serve(&stand.server, port, "1000");
        [crowd::start(&stand.client, "visit", port, &format!("1000 {source}")), server]
    });
    programs.into_iter().flatten().for_each(|program| drop(program.finish()));
    assert!(stand.daemon().counter("handed_off") > 0);
    assert_eq!(stand.daemon().counter("tcp_no_socket"), 0);
}

/// The kernel spreads packets over these devices' queues by a secret hash of its own.
#[test]
fn connections_work_on_a_device_whose_hash_is_not_ours() {
    for (device, count) in
        [("net_af_packet0,iface=eth0,qpairs=2", 10_000), ("net_tap0,iface=fs0", 1000)]
    {
        let shell = Shell::isolated();
        let peer = shell.neighbor();
        let port = format!("[[port]]\ndevice = {device:?}\naddresses = ['198.18.0.1/24']");
        let daemon = Daemon::up(&shell, &format!("{TWO}\n{port}"));
        let (peer, link) =
            if device.contains("tap") { (shell.clone(), "fs0") } else { (peer, "eth0") };
        peer.run(&format!("ip address add {SERVER}/24 dev {link}"));
        let server = crowd::serve(&peer, 7000, &count.to_string());
        crowd::start(&shell.with("fastsock run --strict --"), "visit", 7000, &count.to_string())
            .slow()
            .finish();
        server.finish();
        assert_eq!(daemon.total("interface", "queues"), 2);
        assert!(daemon.show("runtime").iter().all(|lcore| lcore["rx_frames"] != 0), "{device}");
        // A tap learns from our frames which queue a flow has, and so may need no handoff.
        if link != "fs0" {
            assert!(daemon.counter("handed_off") > 0);
        }
        // Either would cost a handshake its SYN-ACK.
        assert_eq!(["tcp_no_socket", "handoff_full"].map(|it| daemon.counter(it)), [0, 0]);
    }
}

#[test]
fn a_cable_with_one_queue_still_feeds_both_lcores() {
    let config = include_str!("../../stack/runtime/src/config/lab.toml")
        .replace("cable =", "queues = 1\ncable =");
    let stand = Stand::on(&Daemon::up(&Shell::isolated(), &format!("{TWO}\n{config}")));
    let _server = stand.server.serve("iperf3 -s", 5201);
    stand.client.run(&format!("iperf3 -c {SERVER} -P 4 --bidir -n 200M"));
    stand.assert_carried(100 * crate::MIB);
    assert!(stand.daemon().counter("handed_off") > 10_000);
}

#[test]
fn the_socket_cases_pass() {
    let stand = lab_with(TWO);
    stand.daemon().shell().run("ip link set lo down");
    stand.client.run(&crate::script(crate::PYTHON, "socket_cases.py"));
    fastsock_tests::wait_until("all is freed", || stand.daemon().show("apps").is_empty());
}

/// All UDP is sent by the first lcore, and half of these flows leave by the other's queue.
#[test]
fn a_burst_of_datagrams_waits_for_the_other_lcore() {
    let stand = lab_with(TWO);
    let pid = stand.daemon().pid().0;
    // Otherwise most of the burst would be dropped while the neighbour is asked for.
    let mac = stand.daemon().show("interface")[1]["mac"].as_str().unwrap().to_owned();
    stand.daemon().shell().run(&format!("fastsock set ip neighbor eth0 {SERVER} {mac}"));
    let burst = format!(
        "import os, signal
from socket import *
flows = [socket(type=SOCK_DGRAM) for _ in range(16)]
for flow in flows: flow.bind(('', 0))
os.kill({pid}, signal.SIGSTOP)
for flow in flows * 5000: flow.sendto(b'.', ('{SERVER}', 7000))
os.kill({pid}, signal.SIGCONT)"
    );
    stand.client.write("burst.py", burst);
    let _sink = stand.server.serve("socat -u UDP-RECV:7000 /dev/null", 7000);
    stand.client.run(&format!("{} burst.py", crate::PYTHON));
    let lost = || ["tx_queue_full", "neighbor_queue_full"].map(|it| stand.daemon().counter(it));
    fastsock_tests::wait_until("all have left", || {
        stand.daemon().total("interface", "tx_packets") + lost().iter().sum::<u64>() >= 80_000
    });
    assert_eq!(lost(), [0, 0]);
}
