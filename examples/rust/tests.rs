//! Runs each example as its header says, with Linux or the daemon at the other end.

use fastsock_tests::{Daemon, Process, SERVER, Shell, Signal, Stand, wait_until};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/rust");

fn start(shell: &Shell, program: &str, arguments: &str) -> Process {
    let process = shell.start(&format!("'{program}' '{FOLDER}'/{arguments} > said"));
    wait_until("it is ready", || shell.read("said").contains("ready"));
    shell.run("ip address add 198.18.0.1/24 dev fs0");
    process
}

#[test]
fn echo_returns_a_stream_that_outruns_its_reader() {
    let shell = Shell::isolated();
    let _echo = start(&shell, env!("CARGO_BIN_EXE_echo"), "tap.toml");
    shell.run("head -c 30M /dev/urandom > sent");
    shell.run(&format!("socat -t 60 - TCP:{SERVER}:7,rcvbuf=16384 < sent > returned"));
    shell.run("cmp sent returned");
}

#[test]
fn the_responder_answers_in_capitals() {
    let shell = Shell::isolated();
    let _responder = start(&shell, env!("CARGO_BIN_EXE_udp-responder"), "tap.toml");
    let ask = format!("exec 3<>/dev/udp/{SERVER}/7; printf hello >&3; head -c 5 <&3");
    assert_eq!(shell.run(&format!("bash -c '{ask}'")), "HELLO");
}

#[test]
fn the_filter_forwards_all_but_its_text() {
    let near = Shell::isolated();
    let _filter = start(&near, env!("CARGO_BIN_EXE_filter"), "router.toml ZZZZ");
    let far = near.hand_over("fs1");
    far.run("sh -c 'ip link set fs1 up && ip address add 198.18.1.1/24 dev fs1'");
    far.run("ip route add default via 198.18.1.2");
    near.run("ip route add default via 198.18.0.2");

    // 5a is Z. The second ping follows the first, so its answer shows what became of both.
    let _banned = near.start("ping -c 1 -p 5a 198.18.1.1");
    wait_until("the banned ping has left", || echoes(&near, "OutEchos") == 1);
    near.run("ping -c 1 -p 59 198.18.1.1");
    assert_eq!(echoes(&far, "InEchos"), 1);
}

fn echoes(shell: &Shell, counter: &str) -> u64 {
    let name = format!("Icmp{counter}");
    fastsock_tests::number_after(&name, &shell.run(&format!("nstat -asz {name}"))) as u64
}

#[test]
fn hyper_serves_through_the_daemon_and_its_successor() {
    let stand = Stand::lab();
    let _server = stand.daemon().shell().start(concat!(
        "env FASTSOCK_HOST=b '",
        env!("CARGO_BIN_EXE_http"),
        "'"
    ));
    wait_until("it listens", || stand.server.listens_on(8080));
    let url = format!("http://{SERVER}:8080/world");
    assert_eq!(stand.client.run(&format!("curl -sS {url}")), "hello, world\n");
    let many = stand.client.run(&format!("curl -sS --parallel '{url}[1-2000]'"));
    assert_eq!(many.lines().filter(|line| line.starts_with("hello, world")).count(), 2000);
    stand.assert_carried(2000 * 100);

    stand.daemon().pid().signal(Signal::SIGKILL);
    Daemon::lab(stand.daemon().shell());
    wait_until("it listens again", || stand.server.listens_on(8080));
    assert_eq!(stand.client.run(&format!("curl -sS {url}")), "hello, world\n");
}
