//! Several VLANs on one device.

use fastsock_tests::{Daemon, Process, Shell, Stand, wait_until};

use crate::forwarding::two_lcores;
use crate::{PYTHON, capture, random_file, script};

/// A router on a trunk to a switch, which has a Linux host on each VLAN. VLAN `n` has the subnets
/// 198.18.n.0/24 and fd00:18:n::/64, with the router at 1 and the host at 2.
struct Trunk {
    daemon: Daemon,
    switch: Shell,
    _switching: Process,
}

impl Trunk {
    /// Each port is its VLAN, or 0 for the untagged one, and further keys.
    fn new(shell: &Shell, ports: &[(u16, &str)], tables: &str) -> Self {
        let switch = shell.neighbor();
        for end in [shell, &switch] {
            end.run("sysctl -w net.ipv6.conf.eth0.disable_ipv6=1");
            end.run("ip link set eth0 mtu 9000 arp off");
        }
        let port = |&(n, keys): &(u16, &str)| {
            let vlan = if n == 0 { String::new() } else { format!("vlan = {n}") };
            format!(
                "[[port]]\nname = 'v{n}'\ndevice = 'net_af_packet{n},iface=eth0,qpairs=2'\n{vlan}\n\
                 addresses = ['198.18.{n}.1/24', 'fd00:18:{n}::1/64']\nforwarding = true\n{keys}\n"
            )
        };
        let ports: String = ports.iter().map(port).collect();
        let daemon = Daemon::up(shell, &format!("{}\n{ports}{tables}", two_lcores()));
        let mut switching =
            switch.start(&format!("{} eth0 0 10 20 30 40", script(PYTHON, "vlan_switch.py")));
        switching.await_output("ready");
        Self { daemon, switch, _switching: switching }
    }

    fn host(&self, n: u16, mtu: u16) -> Shell {
        let host = self.switch.hand_over(&format!("vlan{n}"));
        host.run("sysctl -w net.ipv6.conf.all.accept_dad=0");
        host.run(&format!("sysctl -w net.ipv6.conf.vlan{n}.accept_dad=0"));
        for step in [
            format!("link set vlan{n} name eth0 mtu {mtu} up"),
            format!("address add 198.18.{n}.2/24 dev eth0"),
            format!("address add fd00:18:{n}::2/64 dev eth0"),
            format!("route add default via 198.18.{n}.1"),
            format!("route add default via fd00:18:{n}::1"),
        ] {
            host.run(&format!("ip {step}"));
        }
        host
    }

    fn port_counter(&self, port: &str, name: &str) -> u64 {
        let mut rows = self.daemon.show("errors").into_iter();
        rows.find(|it| it["port"] == port && it["name"] == name).unwrap()["count"].as_u64().unwrap()
    }

    /// Runs `line` until the counter has risen. The line must get no answer meanwhile.
    #[track_caller]
    fn assert_dropped(&self, host: &Shell, line: &str, counter: &str) {
        let before = self.daemon.counter(counter);
        wait_until(counter, || {
            assert!(!host.attempt(line).status.success(), "{line}");
            self.daemon.counter(counter) > before
        });
    }
}

fn addresses(vlan: u16, last: u8) -> [String; 2] {
    [format!("198.18.{vlan}.{last}"), format!("fd00:18:{vlan}::{last}")]
}

fn ping(shell: &Shell, arguments: &str) {
    shell.run(&format!("ping -c 1 -w 50 {arguments}"));
}

fn echo_server(shell: &Shell, port: u16) -> Process {
    let mut server = shell.start(&format!("socat -d -d TCP6-LISTEN:{port},fork EXEC:cat 2>&1"));
    server.await_output("listening");
    server
}

fn tcp(address: &str, port: u16) -> String {
    if address.contains(':') {
        format!("TCP:[{address}]:{port}")
    } else {
        format!("TCP:{address}:{port}")
    }
}

/// Has the file `sent` echoed.
#[track_caller]
fn exchange(client: &Shell, address: &str, port: u16) {
    client.run(&format!("socat -t 50 - {} < sent > back", tcp(address, port)));
    client.run("cmp sent back");
}

#[test]
fn linux_hosts_on_three_vlans_route_under_their_ports_acls() {
    let shell = Shell::isolated();
    random_file(&shell, "sent", 200_000);
    // Servers may only answer, guests may only ping and use port 80, and nobody pings a guest.
    shell.write(
        "servers",
        "permit tcp established\npermit icmp type echo-reply\npermit icmpv6 type echo-reply\ndeny",
    );
    shell.write("guests", "permit tcp to port 80\npermit icmp\npermit icmpv6\ndeny");
    shell.write("to_guests", "deny icmp type echo-request\ndeny icmpv6 type echo-request");
    let acls = "[[acl]]\nfile = 'servers'\nport = 'v20'\n[[acl]]\nfile = 'guests'\nport = 'v30'\n\
                [[acl]]\nfile = 'to_guests'\nport = 'v30'\ndirection = 'out'";
    let trunk = Trunk::new(&shell, &[(10, ""), (20, ""), (30, "")], acls);
    let [office, server, guest] = [10, 20, 30].map(|vlan| trunk.host(vlan, 1500));
    let _servers = [echo_server(&server, 80), echo_server(&server, 22), echo_server(&office, 80)];
    let capturing = capture::start(&shell, "-i v30 -w guests.pcapng");

    let connect = |address, port| format!("socat -u {},connect-timeout=0.1 -", tcp(address, port));
    let all = [10, 20, 30].map(|vlan| addresses(vlan, 2));
    for version in 0..2 {
        let [in_office, of_server, of_guest] = all.each_ref().map(|both| both[version].as_str());
        for (client, port) in [(&office, 22), (&guest, 80)] {
            ping(client, of_server);
            exchange(client, of_server, port);
        }
        exchange(&guest, in_office, 80);
        ping(&guest, in_office);
        trunk.assert_dropped(&guest, &connect(of_server, 22), "acl_denied");
        trunk.assert_dropped(&server, &connect(in_office, 80), "acl_denied");
        trunk.assert_dropped(&server, &format!("ping -c 1 -W 0.1 {in_office}"), "acl_denied");
        trunk.assert_dropped(&office, &format!("ping -c 1 -W 0.1 {of_guest}"), "tx_acl_denied");
    }
    assert_eq!(trunk.port_counter("v30", "tx_acl_denied"), trunk.daemon.counter("tx_acl_denied"));
    for port in trunk.daemon.show("interface") {
        let carried = ["rx_bytes", "tx_bytes"].map(|field| port[field].as_u64().unwrap());
        assert!(carried.iter().all(|bytes| *bytes > 800_000) && port["forwarded"] != 0, "{port}");
    }
    capture::stop(capturing);
    assert!(capture::count(&shell, "guests.pcapng", "vlan.id == 30 and frame.len == 1518") > 500);
    assert_eq!(capture::count(&shell, "guests.pcapng", "not vlan.id == 30"), 0);
}

#[test]
fn each_port_of_a_trunk_has_its_own_host_mac_mtu_tap_and_state() {
    let shell = Shell::isolated();
    random_file(&shell, "sent", 200_000);
    let ports = [
        (10, "tap = 'fs10'"),
        (20, "tap = 'fs20'\nmtu = 9000"),
        (30, "host = 'b'\nmac = '02:00:00:00:00:30'"),
        (0, ""),
    ];
    let trunk = Trunk::new(&shell, &ports, "");
    let [plain, jumbo, apart, untagged, stranger] =
        [(10, 1500), (20, 9000), (30, 1500), (0, 1500), (40, 1500)]
            .map(|(n, mtu)| trunk.host(n, mtu));

    let _servers = [
        echo_server(&shell, 22),
        echo_server(&shell.with("fastsock run --strict --host b --"), 80),
    ];
    for version in 0..2 {
        exchange(&plain, &addresses(10, 1)[version], 22);
        exchange(&jumbo, &addresses(20, 1)[version], 22);
        // The kernel's request and its answer each fill a jumbo frame.
        ping(&shell, &format!("-M do -s {} {}", [8972, 8952][version], addresses(20, 2)[version]));
        exchange(&apart, &addresses(30, 1)[version], 80);
        ping(&untagged, &addresses(10, 2)[version]);
        let across = format!("ping -c 1 -W 0.1 {}", addresses(30, 2)[version]);
        trunk.assert_dropped(&plain, &across, "no_route");
    }
    assert!(apart.run("ip neighbor").contains("02:00:00:00:00:30"));

    // Two VLANs have this link-local address, and each must answer on its own link.
    let listed = shell.run("ip -6 -brief address show fs20 scope link");
    let link_local = listed.split([' ', '/']).find(|word| word.starts_with("fe80")).unwrap();
    for host in [&plain, &jumbo] {
        ping(host, &format!("{link_local}%eth0"));
    }
    shell.run("fastsock ping -c 1 -w 50 -I v20 ff02::1");

    trunk.assert_dropped(&stranger, "ping -c 1 -W 0.1 198.18.40.1", "rx_other_vlan");
    assert_ne!(trunk.port_counter("v0", "rx_other_vlan"), 0);
    shell.run("fastsock set interface state v10 down");
    trunk.assert_dropped(&plain, "ping -c 1 -W 0.1 198.18.10.1", "port_down");
    ping(&untagged, "198.18.20.2");
    shell.run("ip link set eth0 down");
    wait_until("every port is down", || {
        trunk.daemon.show("interface").iter().all(|it| it["up"] == false)
    });
}

#[test]
fn a_priority_tag_counts_as_none_and_a_second_tag_leads_nowhere() {
    let shell = Shell::isolated();
    shell.write("rules", "deny udp");
    let mac = "mac = '02:00:00:00:00:01'";
    let acl = "[[acl]]\nfile = 'rules'\nport = 'v10'";
    let trunk = Trunk::new(&shell, &[(0, mac), (10, mac), (20, mac), (30, mac)], acl);
    // A datagram from 198.18.0.2 to 198.18.30.2.
    let packet = "0800 4500001c 00000000 4011d0a8 c6120002 c6121e02 00090009 00080000";
    for (tags, counter) in [
        ("8100000a", "acl_denied"),
        ("8100000a 81000014", "acl_denied"),
        ("8100000a 8100a000", "acl_denied"),
        ("81000014 8100001e", "ethernet_unknown_type"),
        ("8100a000 81000014", "ethernet_unknown_type"),
        ("81000fff", "rx_other_vlan"),
        // It is routed, and VLAN 30 has no host to answer.
        ("8100a000", "neighbor_unreachable"),
    ] {
        let before = trunk.daemon.counter(counter);
        let send = format!(
            "from socket import *\nframe = bytes.fromhex('020000000001 020000000002 {tags} {packet}')\n\
             socket(AF_PACKET, SOCK_RAW).sendto(frame, ('eth0', 0))"
        );
        shell.write("send.py", send);
        trunk.switch.run(&format!("{PYTHON} send.py"));
        wait_until(&format!("{tags} is {counter}"), || trunk.daemon.counter(counter) > before);
    }
}

#[test]
fn the_untagged_ports_tap_cannot_send_into_a_vlan() {
    let shell = Shell::isolated();
    let trunk = Trunk::new(&shell, &[(0, "tap = 'fs0'"), (10, "")], "");
    let _untagged = trunk.host(0, 1500);
    let tags = ["8100000a", "88a8000a", "9100000a", "81000000 8100000a"];
    let send = format!(
        "from socket import *\nfor tags in {tags:?}:\n \
         frame = bytes.fromhex(f'ffffffffffff 020000000002 {{tags}} 88b5') + bytes(50)\n \
         socket(AF_PACKET, SOCK_RAW).sendto(frame, ('fs0', 0))"
    );
    shell.write("send.py", send);
    shell.run(&format!("{PYTHON} send.py"));
    // The tap's frames leave in order, so this one follows the tagged ones.
    ping(&shell, "198.18.0.2");
    assert_eq!(trunk.port_counter("v0", "tx_other_vlan"), tags.len() as u64);
}

/// Two hosts of one daemon have a trunk each, with one queue, so one lcore sends for the other.
#[test]
fn a_trunk_carries_hundreds_of_vlans() {
    const VLANS: u16 = 500;
    let shell = Shell::isolated();
    shell.run("ip link add name ta type veth peer name tb");
    let mut config = two_lcores().to_string();
    for (last, host) in [(1, "a"), (2, "b")] {
        shell.run(&format!("ip link set t{host} up arp off"));
        for n in 1..=VLANS {
            config += &format!(
                "\n[[port]]\nhost = '{host}'\ndevice = 'net_af_packet{last},iface=t{host}'\n\
                 vlan = {n}\naddresses = ['fd00:18:{n}::{last}/64']"
            );
        }
    }
    let stand = Stand::on(&Daemon::up(&shell, &config));
    let _server = stand.server.serve("socat TCP6-LISTEN:80,fork,backlog=500 PIPE", 80);
    let client = format!(
        "import socket
for n in range(1, {VLANS} + 1):
    with socket.create_connection((f'fd00:18:{{n}}::2', 80), source_address=(f'fd00:18:{{n}}::1', 0)) as peer:
        peer.send(b'x')
        assert peer.recv(1) == b'x'"
    );
    shell.write("client.py", client);
    // Not strict: it must know each of the addresses for the stack's.
    shell.run(&format!("fastsock run --host a -- {PYTHON} client.py"));
    let ports = stand.daemon().show("interface");
    assert_eq!(ports.len(), 2 * usize::from(VLANS));
    assert!(ports.iter().all(|port| port["rx_packets"].as_u64() >= Some(3)));
}

#[test]
fn a_port_counts_the_bytes_of_tags_and_of_frames_that_it_drops() {
    let port = |host, last, vlan| {
        format!(
            "[[port]]\nhost = '{host}'\ncable = 'c'\nvlan = {vlan}\naddresses = ['198.18.0.{last}/24']\n"
        )
    };
    for far_vlan in [7, 8] {
        let shell = Shell::isolated();
        let daemon = Daemon::up(&shell, &(port("a", 1, 7) + &port("b", 2, far_vlan)));
        let outcome = shell.attempt("fastsock ping --host a -c 1 -W 1 198.18.0.2");
        assert!(outcome.status.success() || far_vlan != 7, "{outcome:?}");
        wait_until("each end has counted what the other has sent", || {
            let [a, b] = &daemon.show("interface")[..] else { panic!("there are two ports") };
            a["tx_bytes"] != 0 && a["tx_bytes"] == b["rx_bytes"] && b["tx_bytes"] == a["rx_bytes"]
        });
    }
}
