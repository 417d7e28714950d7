//! Crowds of connections, and programs that stop, die or go mad.

use fastsock_tests::{Daemon, Load, Nginx, Process, SERVER, Shell, Signal, Stand, wait_until};

use crate::{GUEST, MIB, PYTHON, crowd, lab_with, random_file, script};

/// A process may have 20,000 descriptors here, so crowds are made of two servers and two clients.
fn crowd_of(stand: &Stand, count: usize) -> [(Process, Process); 2] {
    [7000, 7001].map(|port| {
        let half = (count / 2).to_string();
        (crowd::serve(&stand.server, port, &half), crowd::start(&stand.client, "hold", port, &half))
    })
}

fn established(stand: &Stand) -> usize {
    stand.daemon().show("session").iter().filter(|it| it["state"] == "ESTABLISHED").count()
}

#[test]
fn a_paused_server_loses_no_event_and_hears_every_close() {
    for count in [100, 1000, 35_000] {
        let stand = Stand::lab();
        let mut pairs = crowd_of(&stand, count);
        wait_until("all are connected", || established(&stand) == 2 * count);
        for (server, client) in &mut pairs {
            server.pid().signal(Signal::SIGSTOP);
            crowd::pass(client, "dialled");
            client.await_output("sent");
        }
        let waiting =
            || stand.daemon().open_sessions().iter().filter(|it| it["rx_queued"] == 1024).count();
        wait_until("every message waits for its server", || waiting() == count);
        for (server, mut client) in pairs {
            server.pid().signal(Signal::SIGCONT);
            crowd::pass(&mut client, "echoed");
            client.finish();
            server.finish();
        }
    }
}

#[test]
fn the_peers_of_a_killed_program_hear_of_all_its_connections() {
    let stand = Stand::lab();
    for (server, mut client) in crowd_of(&stand, 30_000) {
        crowd::pass(&mut client, "dialled");
        client.await_output("echoed");
        client.pid().signal(Signal::SIGKILL);
        server.finish();
    }
}

#[test]
fn connections_that_wait_for_a_slow_listener_are_never_reset() {
    for backlog in [2000, 300] {
        let stand = Stand::lab();
        let mut server = crowd::serve(&stand.server, 7000, &format!("1000 {backlog}"));
        let mut client = crowd::start(&stand.client, "hold", 7000, "1000");
        crowd::pass(&mut client, "dialled");
        wait_until("the queue is as full as it gets", || {
            established(&stand) >= 2 * backlog.min(1000)
        });
        crowd::pass(&mut server, "listening");
        crowd::pass(&mut client, "echoed");
        client.finish();
        server.finish();
        assert_eq!(stand.daemon().counter("tcp_reset_by_peer"), 0);
    }
}

#[test]
fn service_resumes_after_the_packet_pool_has_run_dry() {
    let stand = lab_with("buffers = 1024\ncable.lab.delay = '2ms'");
    let in_use = || stand.daemon().show("runtime")[0]["buffers_in_use"].as_u64().unwrap();
    random_file(&stand.server, "large", MIB);
    let _nginx = Nginx::start(&stand.server, "nginx", 1, "server { listen 80; }");
    let load = Load::start(&stand, &format!("-c100 http://{SERVER}/large"));
    wait_until("the pool runs dry", || stand.daemon().counter("tx_no_buffer") > 0);
    load.stop();
    wait_until("the pool has refilled", || in_use() < 100);
    stand.client.run(&format!("curl -fsS -o copy http://{SERVER}/large"));
    stand.client.run("cmp copy large");
}

#[test]
fn a_bystander_is_unharmed_by_programs_that_scribble_stop_and_die() {
    // A daemon that polls looks at shared memory without being asked to.
    let stand = lab_with("idle = 'poll'");
    let (daemon, pid) = (stand.daemon(), stand.daemon().pid());
    let holdings = || (pid.open_files(), pid.shared_mappings(), daemon.show("apps").len());
    let baseline = holdings();

    let echo = stand.server.serve(&format!("{GUEST} tokio-server {SERVER}:7"), 7);
    let [receiver, stopped] = [7000, 7001].map(|port| {
        let exchange = |role| format!("{GUEST} seeded-{role} {SERVER}:{port} {}", 400 * MIB);
        // Each server is held until the others are at work, however fast the machine is.
        let server = stand.server.serve(&exchange("server"), port);
        server.pid().signal(Signal::SIGSTOP);
        [server, stand.client.start(&exchange("client"))]
    });
    let is_backed_up = |it: &&serde_json::Value| it["rx_queued"].as_u64() > Some(0);
    wait_until("bytes move", || daemon.open_sessions().iter().filter(is_backed_up).count() == 2);
    stopped[1].pid().signal(Signal::SIGSTOP);
    let victims = stand.client.start(&format!("{} {SERVER} 7 1000", script(PYTHON, "victims.py")));
    [&receiver[0], &stopped[0]].iter().for_each(|server| server.pid().signal(Signal::SIGCONT));
    for seed in 0..3 {
        stand.client.run(&format!("{} {seed}", script(PYTHON, "scribble.py")));
    }
    victims.slow().finish();
    receiver.into_iter().for_each(|end| drop(end.slow().finish()));

    drop((stopped, echo));
    wait_until("all is as it was", || holdings() == baseline);
    wait_until("no session is left", || {
        daemon.open_sessions().iter().all(|it| it["pid"].is_null())
    });
    assert!(daemon.show("runtime")[0]["buffers_in_use"].as_u64().unwrap() < 100);
    wait_until("the memory is back", || daemon.show("runtime")[0]["connection_memory"] == 0);
    assert!(pid.resident_bytes() < 256 * MIB, "{} bytes", pid.resident_bytes());
}

#[test]
fn an_absent_neighbour_holds_up_none_of_two_hundred_others() {
    let live: Vec<_> = (2..202).map(|host| format!("198.18.0.{host}/24")).collect();
    let port = |host| format!("[[port]]\nhost = '{host}'\ncable = 'lab'\naddresses = ");
    let config = format!("{}['198.18.0.1/24']\n{}{live:?}", port("a"), port("b"));
    let stand = Stand::on(&Daemon::up(&Shell::isolated(), &config));
    let _server = stand.server.serve("socat TCP-LISTEN:7000,backlog=500,fork PIPE", 7000);
    let announced = stand.daemon().total("interface", "tx_packets");
    let mut absent = stand.client.start("socat - TCP:198.18.0.250:7000");
    wait_until("it is asked for", || stand.daemon().total("interface", "tx_packets") > announced);
    let each = "[socket.create_connection((f'198.18.0.{n}', 7000)) for n in range(2, 202)]";
    stand.client.run(&format!("{PYTHON} -c \"import socket; {each}\""));
    assert!(absent.outcome().stderr.contains("No route to host"));
    // The protocol tests show in virtual time that none of the others had to wait.
    let drops = ["neighbor_queue_full", "neighbor_table_full"].map(|it| stand.daemon().counter(it));
    assert_eq!(drops, [0, 0]);
}
