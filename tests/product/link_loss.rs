//! Each virtual device when its peer restarts, or its interface goes down or is deleted.

use fastsock_tests::{CLIENT, Daemon, Process, SERVER, Shell, Signal, is_root, wait_until};

use crate::{PYTHON, script, skip};

/// The daemon keeps its files in a folder named after `address`.
fn daemon(shell: &Shell, device: &str, address: &str) -> Daemon {
    let own = shell.with(&format!("env FASTSOCK_DIR={}", shell.path(address).display()));
    let device = device.replace("SOCKET", &shell.path("link").display().to_string());
    let mac = format!("02:00:00:00:00:0{}", &address[address.len() - 1..]);
    let port = format!("device = {device:?}\naddresses = ['{address}/24']\nmac = '{mac}'");
    Daemon::up(&own, &format!("[[port]]\n{port}"))
}

#[track_caller]
fn await_link(daemon: &Daemon, is_up: bool) {
    let what = format!("`up` is {is_up}");
    wait_until(&what, || daemon.show("interface")[0]["up"] == is_up);
}

/// Keeps the daemon's port busy with frames for `peer`, whether or not that is there.
fn keep_sending(daemon: &Daemon, peer: &str) -> Process {
    let shell = daemon.shell();
    shell.run(&format!("fastsock set ip neighbor eth0 {peer} 02:00:00:00:00:09"));
    let send = format!("socat -u -b 60000 /dev/zero,readbytes=100000000000 UDP-SENDTO:{peer}:9");
    shell.start(&format!("fastsock run --strict -- {send}"))
}

#[track_caller]
fn await_frames(daemon: &Daemon) {
    let before = daemon.total("interface", "rx_packets");
    wait_until("frames come", || daemon.total("interface", "rx_packets") > before + 100);
}

/// The device that stays must start first, unless `stayer_is_first` is false.
fn outlives_its_peer(stayer: &str, leaver: &str, stayer_is_first: bool) {
    let shell = Shell::isolated();
    let early = (!stayer_is_first).then(|| daemon(&shell, leaver, CLIENT));
    let staying = daemon(&shell, stayer, SERVER);
    let mut peer = early.unwrap_or_else(|| daemon(&shell, leaver, CLIENT));
    let _sender = keep_sending(&staying, CLIENT);
    for is_orderly in [true, false] {
        await_frames(&peer);
        if is_orderly {
            peer.shell().run("fastsock down");
        } else {
            let pid = peer.pid();
            pid.signal(Signal::SIGKILL);
            wait_until("the peer has ended", || !pid.is_alive());
        }
        await_link(&staying, false);
        peer = daemon(&shell, leaver, CLIENT);
        await_link(&staying, true);
    }
    await_frames(&peer);
}

const MEMIF_SERVER: &str = "net_memif0,role=server,socket=SOCKET,socket-abstract=no";
const MEMIF_CLIENT: &str = "net_memif0,role=client,socket=SOCKET,socket-abstract=no";

#[test]
fn a_memif_server_takes_its_restarted_client_back() {
    outlives_its_peer(MEMIF_SERVER, MEMIF_CLIENT, true);
}

#[test]
fn a_memif_client_returns_to_its_restarted_server() {
    outlives_its_peer(MEMIF_CLIENT, MEMIF_SERVER, false);
}

#[test]
fn vhost_takes_a_restarted_virtio_user_back() {
    outlives_its_peer("net_vhost0,iface=SOCKET", "net_virtio_user0,path=SOCKET", true);
}

#[test]
fn virtio_user_outlives_vhost_and_shows_its_link_down() {
    let shell = Shell::isolated();
    let vhost = daemon(&shell, "net_vhost0,iface=SOCKET", CLIENT);
    let virtio = daemon(&shell, "net_virtio_user0,path=SOCKET", SERVER);
    let _sender = keep_sending(&virtio, CLIENT);
    await_frames(&vhost);
    vhost.shell().run("fastsock down");
    await_link(&virtio, false);
    virtio.shell().run("fastsock down");
}

#[test]
fn a_memif_server_outlives_clients_that_leave_in_mid_burst() {
    let shell = Shell::isolated();
    let server = daemon(&shell, MEMIF_SERVER, SERVER);
    let _sender = keep_sending(&server, CLIENT);
    shell.run(&format!("{} link 200", script(PYTHON, "memif_client.py")));
    assert!(server.total("interface", "tx_packets") >= 200);
}

#[test]
fn a_memif_server_outlives_a_client_that_leaves_before_it_is_greeted() {
    let shell = Shell::isolated();
    let server = daemon(&shell, MEMIF_SERVER, SERVER);
    let pid = server.pid();
    pid.signal(Signal::SIGSTOP);
    shell.run("socat -u /dev/null UNIX-CONNECT:link,type=5");
    pid.signal(Signal::SIGCONT);
    let _client = daemon(&shell, MEMIF_CLIENT, CLIENT);
    await_link(&server, true);
}

fn follows_the_kernels_interface(device: &str) {
    let (shell, is_tap) = (Shell::isolated(), device.contains("tap"));
    let linux = if is_tap { shell.clone() } else { shell.neighbor() };
    let server = daemon(&shell, device, SERVER);
    linux.run(&format!("ip address add {CLIENT}/24 dev eth0"));
    let _sender = keep_sending(&server, "198.18.0.9");
    // The far end of a veth takes the carrier away.
    for end in [&shell, &linux] {
        end.run("ip link set eth0 down");
        await_link(&server, false);
        end.run("ip link set eth0 up");
        await_link(&server, true);
        linux.run(&format!("ping -c 1 -w 30 {SERVER}"));
    }
    shell.run("ip link delete eth0");
    await_link(&server, false);
    if !is_tap {
        shell.run("ip link add eth0 up type veth peer other");
        shell.run("ip link set other up");
        let log = || shell.read(&format!("{SERVER}/daemon.log"));
        wait_until("the log names the remedy", || log().contains("restart fastsock"));
        assert_eq!(server.show("interface")[0]["up"], false, "a namesake is not our interface");
    }
    server.shell().run("fastsock down");
}

#[test]
fn tap_follows_its_interface() {
    follows_the_kernels_interface("net_tap0,iface=eth0");
}

#[test]
fn af_packet_follows_its_interface() {
    follows_the_kernels_interface("net_af_packet0,iface=eth0");
}

#[test]
fn af_xdp_follows_its_interface() {
    if !is_root() {
        return skip("only root can load an XDP program");
    }
    follows_the_kernels_interface("net_af_xdp0,iface=eth0");
}
