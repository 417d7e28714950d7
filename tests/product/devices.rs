//! Each virtual device, with as many queues and as large an MTU as its driver has.

use fastsock_tests::{CLIENT, Daemon, SERVER, SERVER6, Shell, is_root, wait_until};

use crate::forwarding::two_lcores;
use crate::{GUEST, MIB, skip};

const BYTES: u64 = 4 * MIB;
const CLIENT6: &str = "fd00:18::1";

fn daemon(shell: &Shell, device: &str, [ipv4, ipv6]: [&str; 2], settings: &str) -> Daemon {
    let addresses = format!("addresses = ['{ipv4}/24', '{ipv6}/64']");
    Daemon::up(
        shell,
        &format!("{}\n[[port]]\ndevice = {device:?}\n{addresses}\n{settings}", two_lcores()),
    )
}

fn on_stack(daemon: &Daemon) -> Shell {
    daemon.shell().with("fastsock run --strict --")
}

/// Eight connections of each family, so that every queue has some, and then datagrams.
#[track_caller]
fn assert_carries(client: &Shell, server: &Daemon, queues: u64, mtu: u64) {
    let listens = |port: u16| {
        let is_it = |it: &serde_json::Value| {
            it["local"].as_str().unwrap_or("").ends_with(&format!(":{port}"))
        };
        wait_until("the server listens", || server.show("session").iter().any(is_it));
    };
    let _echo = on_stack(server).start(&format!("{GUEST} tokio-server [::]:7000"));
    listens(7000);
    for address in [SERVER.to_owned(), format!("[{SERVER6}]")] {
        client.run(&format!("{GUEST} tokio-client {address}:7000 8 {}", BYTES / 16));
    }
    let _datagrams = on_stack(server).start("socat -b 9000 UDP4-RECVFROM:7001 PIPE");
    listens(7001);
    let payload = mtu - 28;
    client.write(
        "datagram.py",
        format!(
            "import os, socket
udp, sent = socket.socket(type=socket.SOCK_DGRAM), os.urandom({payload})
udp.sendto(sent, ('{SERVER}', 7001))
assert udp.recv(9000) == sent"
        ),
    );
    client.run(&format!("{} datagram.py", crate::PYTHON));

    assert_eq!(server.total("interface", "queues"), queues);
    assert!(server.total("interface", "rx_bytes") > BYTES);
    for name in ["tcp_bad_checksum", "udp_bad_checksum", "ip_malformed", "tx_offload_refused"] {
        assert_eq!(server.counter(name), 0, "{name}");
    }
}

fn against_linux(device: &str, queues: u64, mtu: u64) {
    let shell = Shell::isolated();
    let linux = if device.contains("tap") { shell.clone() } else { shell.neighbor() };
    if mtu > 1500 {
        for end in [&shell, &linux] {
            end.run(&format!("ip link set eth0 mtu {mtu}"));
        }
    }
    let server = daemon(&shell, device, [SERVER, SERVER6], &format!("mtu = {mtu}"));
    linux.run(&format!("ip address add {CLIENT}/24 dev eth0"));
    linux.run(&format!("ip address add {CLIENT6}/64 dev eth0 nodad"));
    assert_carries(&linux, &server, queues, mtu);
}

/// `SOCKET` stands for the path that the two share.
fn between_daemons(server_device: &str, client_device: &str) {
    let shell = Shell::isolated();
    let ends = [
        ("server", server_device, [SERVER, SERVER6]),
        ("client", client_device, [CLIENT, CLIENT6]),
    ];
    let [server, client] = ends.map(|(role, device, addresses)| {
        let own = shell.with(&format!("env FASTSOCK_DIR={}", shell.path(role).display()));
        let device = device.replace("SOCKET", &shell.path("link").display().to_string());
        daemon(&own, &device, addresses, "mtu = 9000\nqueues = 2")
    });
    assert_carries(&on_stack(&client), &server, 2, 9000);
}

#[test]
fn tap() {
    against_linux("net_tap0,iface=eth0", 2, 1500);
}

#[test]
fn af_packet() {
    against_linux("net_af_packet0,iface=eth0,qpairs=2", 2, 9000);
}

#[test]
fn af_packet_goes_on_after_frames_that_the_peer_refuses() {
    let shell = Shell::isolated();
    let linux = shell.neighbor();
    shell.run("ip link set eth0 mtu 9000");
    // The neighbour is static, or the datagrams would overflow the queue that waits for ARP.
    let mac = "02:00:00:00:00:01";
    let settings = format!("mtu = 9000\n[[neighbor]]\naddress = '{CLIENT}'\nmac = '{mac}'");
    let server = daemon(&shell, "net_af_packet0,iface=eth0", [SERVER, SERVER6], &settings);
    linux.run(&format!("ip link set eth0 address {mac}"));
    linux.run(&format!("ip address add {CLIENT}/24 dev eth0"));
    // More than the ring holds.
    let send = format!(
        "import socket\nudp = socket.socket(type=socket.SOCK_DGRAM)\n\
         for _ in range(600): udp.sendto(bytes(4000), ('{CLIENT}', 9))"
    );
    shell.write("send.py", send);
    on_stack(&server).run(&format!("{} send.py", crate::PYTHON));
    wait_until("they are dropped", || server.counter("tx_device_error") == 600);
    linux.run(&format!("ping -c 1 -w 50 {SERVER}"));
}

#[test]
fn af_xdp() {
    if !is_root() {
        return skip("only root can load an XDP program");
    }
    against_linux("net_af_xdp0,iface=eth0", 1, 1500);
}

#[test]
fn vhost_and_virtio_user() {
    between_daemons("net_vhost0,iface=SOCKET,queues=2", "net_virtio_user0,path=SOCKET,queues=2");
}

#[test]
fn memif() {
    let device =
        |role| format!("net_memif0,role={role},socket=SOCKET,socket-abstract=no,bsize=9216");
    between_daemons(&device("server"), &device("client"));
}

/// The driver sends part of a frame when its ring fills, and from then on only rubbish.
#[test]
fn memif_refuses_frames_that_would_span_its_slots() {
    let shell = Shell::isolated();
    let device = format!("net_memif0,role=server,socket={}", shell.path("link").display());
    shell.write(
        "jumbo.toml",
        format!("[[port]]\ndevice = {device:?}\naddresses = ['{SERVER}/24']\nmtu = 9000"),
    );
    crate::commands::assert_refused(&shell, "fastsock up jumbo.toml", &["bsize=9216", "both ends"]);
}
