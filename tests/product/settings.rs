//! `fastsock set`, VLAN tags, and the tap for the kernel.

use fastsock_tests::{CLIENT, Daemon, KernelLink, SERVER, SERVER6, Shell, Side, Stand, wait_until};

use crate::commands::assert_refused;
use crate::{PYTHON, capture, random_file};

const BRIEFLY: &str = "-c 1 -W 0.2";

fn ping(shell: &Shell, arguments: &str) {
    shell.run(&format!("ping -c 1 -w 50 {arguments}"));
}

fn fetch(shell: &Shell, address: &str) -> String {
    shell.run(&format!("socat -u TCP:{address} -"))
}

#[test]
fn addresses_come_and_go_under_a_running_program() {
    let stand = Stand::mixed(KernelLink::Tap, Side::Server);
    let (shell, linux) = (stand.daemon().shell(), &stand.client);
    // Not strict: it must learn that the address is the stack's.
    let late = "from socket import *; import os, time
first = create_server(('', 7000)); print('attached', flush=True)
while not os.path.exists('added'): time.sleep(0.01)
create_server(('198.19.0.1', 7001)).accept()[0].send(b'late')";
    shell.write("late.py", late);
    let mut program = shell.start(&format!("fastsock run -- {PYTHON} late.py"));
    program.await_output("attached");

    linux.run("ip address add 198.19.0.2/24 dev eth0");
    linux.run("ip address add fd00:18:9::2/64 dev eth0 nodad");
    shell.run("fastsock set interface ip address eth0 198.19.0.1/24");
    shell.run("fastsock set int ip addr eth0 fd00:18:9::1/64");
    shell.write("added", "");
    wait_until("it listens", || stand.server.listens_on(7001));
    assert_eq!(fetch(linux, "198.19.0.1:7001"), "late");
    ping(linux, "fd00:18:9::1");
    assert!(shell.run("fastsock sh int addr").contains("fd00:18:9::1/64"));

    shell.run("fastsock ip route add 198.19.7.0/24 via 198.19.0.2 eth0");
    let delete = "fastsock set interface ip address del eth0 198.19.0.1/24";
    assert_refused(shell, delete, &["198.19.0.2", "route del 198.19.7.0/24"]);
    shell.run("fastsock route del 198.19.7.0/24");
    shell.run(delete);
    assert_eq!(shell.run("fastsock route get 198.19.0.2"), "198.19.0.2 none\n");
    assert!(!linux.attempt(&format!("ping {BRIEFLY} 198.19.0.1")).status.success());
    ping(linux, SERVER);

    assert_refused(shell, delete, &["does not have", "show interface address"]);
    assert_refused(shell, &format!("fastsock set int ip addr eth0 {SERVER}/16"), &["already"]);
    assert_refused(shell, "fastsock set int ip addr eth0 198.19.0.0/24", &["first or last"]);
    assert_refused(shell, "fastsock set int ip addr eth1 198.19.0.1/24", &["no port", "eth0"]);
    shell.run("fastsock set int ip addr del eth0 all");
    assert_eq!(stand.daemon().show("interface")[0]["addresses"], serde_json::json!([]));
}

#[test]
fn a_port_that_is_down_or_a_wrong_neighbour_stops_traffic_until_mended() {
    let stand = Stand::mixed(KernelLink::Tap, Side::Server);
    let (daemon, shell, linux) = (stand.daemon(), stand.daemon().shell(), &stand.client);
    let is_silent = || !linux.attempt(&format!("ping {BRIEFLY} {SERVER}")).status.success();
    ping(linux, SERVER);

    shell.run("fastsock set interface state eth0 down");
    assert!(is_silent() && daemon.show("interface")[0]["up"] == false);
    wait_until("the drop is counted", || daemon.counter("port_down") > 0);
    shell.run("fastsock set int state eth0 up");
    ping(linux, SERVER);

    shell.run(&format!("fastsock set ip neighbor eth0 {CLIENT} 02:00:00:00:00:99 static"));
    let listed = shell.run("fastsock sh ip nei eth0");
    assert!(is_silent() && listed.contains("02:00:00:00:00:99  static"), "{listed}");
    shell.run(&format!("fastsock set ip neighbor del eth0 {CLIENT}"));
    ping(linux, SERVER);

    assert_refused(shell, "fastsock set ip nei del eth0 198.18.0.9", &["no neighbour"]);
    assert_refused(shell, "fastsock set ip nei eth0 198.19.0.9 02:00:00:00:00:01", &["subnet"]);
    assert_refused(shell, "fastsock set ip nei eth0 198.18.0.9 ff", &["unicast MAC"]);
}

/// A bridge of the kernel's joins two taps, which are left to fill in the checksums.
#[test]
fn only_ports_on_one_vlan_hear_each_other() {
    let shell = Shell::isolated();
    let port = |(number, host, vlan)| {
        format!(
            "[[port]]\nhost = '{host}'\ndevice = 'net_tap{number},iface=t{number}'\nvlan = {vlan}\n\
             addresses = ['198.18.0.{number}/24']\n"
        )
    };
    let ports = [(1, "a", 100), (2, "b", 100), (3, "c", 101)].map(port);
    let stand = Stand::on(&Daemon::up(&shell, &format!("lcores = [0, 1]\n{}", ports.concat())));
    shell.run("ip link add switch up type bridge");
    (1..=3).for_each(|number| drop(shell.run(&format!("ip link set t{number} master switch"))));

    let capturing = capture::start(&shell, "-w tagged.pcapng vlan 100");
    random_file(&shell, "sent", 300_000);
    let _server = stand.server.serve("socat TCP-LISTEN:7000 PIPE", 7000);
    stand.client.run(&format!("socat -t 50 - TCP:{SERVER}:7000 < sent > back"));
    shell.run("cmp sent back");
    capture::stop(capturing);
    let full_and_sound = "vlan.id == 100 and frame.len == 1518 and tcp.checksum.status == 1";
    assert!(capture::count(&shell, "tagged.pcapng", full_and_sound) > 300);

    let other = stand.daemon().show("errors --host c");
    assert!(other.iter().any(|it| it["name"] == "rx_other_vlan" && it["count"] != 0), "{other:?}");
    let to_other = stand.client.attempt("socat -u TCP:198.18.0.3:7000 -");
    assert!(to_other.stderr.contains("No route to host"), "{to_other:?}");
}

#[test]
fn the_kernel_and_the_stack_share_an_address_through_a_tap() {
    let shell = Shell::isolated();
    let peer = shell.neighbor();
    shell.run("sysctl -w net.ipv6.conf.eth0.disable_ipv6=1");
    shell.run("ip link set eth0 arp off");
    peer.run(&format!("ip address add {CLIENT}/24 dev eth0"));
    peer.run("ip address add fd00:18::1/64 dev eth0 nodad");
    let config = format!(
        "lcores = [0, 1]\n[[port]]\ndevice = 'net_af_packet0,iface=eth0'\ntap = 'fs0'\n\
         mac = '02:00:00:00:00:07'\naddresses = ['{SERVER}/24', '{SERVER6}/64']"
    );
    let daemon = Daemon::up(&shell, &config);
    let on_stack = shell.with("fastsock run --strict --");
    let serve = |shell: &Shell, port, word| {
        let line = format!("socat -d -d TCP6-LISTEN:{port},fork SYSTEM:'printf {word}' 2>&1");
        let mut server = shell.start(&line);
        server.await_output("listening");
        server
    };
    let _servers =
        [serve(&shell, 22, "kernel"), serve(&on_stack, 80, "stack"), serve(&peer, 7, "peer")];
    for address in [SERVER.to_owned(), format!("[{SERVER6}]")] {
        assert_eq!(fetch(&peer, &format!("{address}:22")), "kernel");
        assert_eq!(fetch(&peer, &format!("{address}:80")), "stack");
        assert!(peer.attempt(&format!("socat - TCP:{address}:81")).stderr.contains("refused"));
    }
    for address in [CLIENT, "[fd00:18::1]"] {
        for side in [&shell, &on_stack] {
            assert_eq!(fetch(side, &format!("{address}:7")), "peer");
        }
    }
    ping(&shell, CLIENT);
    // The answer comes in fragments, which the stack joins before it finds them unwanted.
    ping(&shell, "-s 5000 fd00:18::1");
    let answers = peer.run(&format!("ping -c 3 -i 0.01 -w 50 {SERVER}"));
    assert!(!answers.contains("DUP"), "{answers}");
    assert!(daemon.counter("passed_to_kernel") > 0 && daemon.counter("tcp_no_socket") == 0);

    shell.run("fastsock set interface ip address eth0 198.18.0.9/24");
    assert_eq!(fetch(&peer, "198.18.0.9:22"), "kernel");
    shell.run("fastsock set interface ip address del eth0 198.18.0.9/24");
    assert!(!shell.run("ip address show fs0").contains("198.18.0.9"));
}
