//! `fastsock route` and `fastsock acl`, while traffic flows.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use fastsock_tests::{
    Process, Router, SERVER, Shell, Signal, Stand, address_in, internet_table, is_root,
    number_after, wait_until,
};
use ipnet::IpNet;

use crate::forwarding::two_lcores;

/// Pings from the near host, each sent when the last is answered or overdue.
struct Bystander(Vec<Process>);

impl Bystander {
    fn start(router: &Router, destinations: &[&str]) -> Self {
        let ping = |to| {
            let mut ping = router.near.start(&format!("ping -i 0.005 -w 600 {to}"));
            ping.await_output("icmp_seq=");
            ping
        };
        Self(destinations.iter().map(ping).collect())
    }

    /// The last few may be on their way, but no answer before them may be missing.
    #[track_caller]
    fn assert_undisturbed(self) {
        for mut ping in self.0 {
            ping.pid().signal(Signal::SIGINT);
            let output = ping.outcome().stdout;
            let answers: Vec<_> = output.lines().filter(|it| it.contains("icmp_seq=")).collect();
            assert!(answers.len() > 10, "{output}");
            for (answer, sequence) in answers.iter().zip(1..) {
                let is_next = number_after("icmp_seq=", answer) == f64::from(sequence as u16);
                assert!(is_next && answer.contains("bytes from"), "{answer} is not {sequence}");
            }
        }
    }
}

fn lines<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string() + "\n").collect()
}

#[track_caller]
fn refusal(shell: &Shell, line: &str) -> String {
    let outcome = shell.attempt(line);
    assert_eq!((outcome.status.code(), outcome.stdout.as_str()), (Some(2), ""), "{outcome:?}");
    outcome.stderr
}

#[test]
fn the_internets_table_comes_and_goes_and_disturbs_no_other_route() {
    let (router, random) = (Router::new(&two_lcores(), ""), &mut fastrand::Rng::with_seed(1));
    let (shell, behind) = (router.daemon.shell(), ["198.19.0.1", "fd00:18:9::1"]);
    for (address, gateway) in behind.into_iter().zip(Router::FAR) {
        router.far.run(&format!("ip address add {address} dev lo"));
        router.command(&format!("route add {address} via {gateway}"));
    }
    let own_routes = router.command("show route");
    let bystander = Bystander::start(&router, &behind);

    let prefixes = internet_table();
    let hop = |index: usize| format!("198.18.2.{}", 10 + index % 200);
    let reference: HashMap<_, _> = prefixes.iter().copied().zip((0..).map(hop)).collect();
    shell.write("table", lines(prefixes.iter().map(|to| format!("{to} via {}", reference[to]))));
    assert_eq!(router.command("route load table"), "loaded 633831 routes\n");

    let mut addresses: Vec<IpAddr> = Vec::new();
    for prefix in random.choose_multiple(prefixes.iter().copied(), 30_000) {
        addresses.extend([prefix.network(), prefix.broadcast(), address_in(prefix, random)]);
        addresses.push(address_in(prefix.supernet().unwrap(), random));
        addresses.push(Ipv4Addr::from_bits(random.u32(..198 << 24)).into());
    }
    shell.write("addresses", lines(&addresses));
    let answers = router.command("route get - < addresses");
    assert_eq!(answers.lines().count(), addresses.len());
    for (address, answer) in addresses.iter().zip(answers.lines()) {
        let mut around = std::iter::successors(Some(IpNet::from(*address)), IpNet::supernet);
        let route = around.find_map(|prefix| Some(format!("{prefix} {}", reference.get(&prefix)?)));
        assert_eq!(answer, format!("{address} {}", route.as_deref().unwrap_or("none")));
    }

    shell.write("bad", "198.19.0.1 via 198.18.1.2\n198.19.1.0/24 via nowhere\n");
    assert!(refusal(shell, "fastsock route load bad").starts_with("fastsock: bad: line 2: "));
    assert_eq!(router.command("route del - < table"), "withdrew 633831 routes\n");
    assert_eq!(router.command("show route"), own_routes);
    bystander.assert_undisturbed();
}

#[test]
fn acls_of_any_size_are_swapped_under_traffic() {
    let router = Router::new(&two_lcores(), "");
    let (shell, bystander) = (router.daemon.shell(), Bystander::start(&router, &Router::FAR));
    let probe = format!("traceroute -n -f 2 -m 2 -q 1 -w 0.1 -U -p 7 {}", Router::FAR[0]);
    for (round, size) in (1..).zip([1000, 10_000, 100_000]) {
        let rule = |n: u32| {
            let source = Ipv4Addr::from_bits((198 << 24 | 19 << 16) + n % 65_536);
            format!("@{source}/32\t0.0.0.0/0\t0 : 65535\t{0} : {0}\t0x06/0xFF", n >> 8)
        };
        let rules = lines((3..size).map(rule)) + "permit icmp\npermit icmpv6\ndeny to port 7\n";
        shell.write("rules", rules);
        assert_eq!(router.command("acl load rules"), format!("loaded {size} rules\n"));
        shell.write("bad", "deny\ndeny everything\n");
        assert!(refusal(shell, "fastsock acl load bad").starts_with("fastsock: bad: line 2: "));

        router.near.run(&probe);
        wait_until("the probe is denied", || router.counter("acl_denied") == round);
        let rules = router.daemon.show("acl");
        assert!(rules.iter().map(|rule| rule["rule"].as_u64().unwrap()).eq(1..=size.into()));
        assert_eq!(rules.last().unwrap()["hits"], 1);
    }
    router.command("acl clear");
    assert!(router.daemon.show("acl").is_empty());
    bystander.assert_undisturbed();
}

#[test]
fn what_ip_route_prints_is_loaded_and_shown() {
    let router = Router::new("", "");
    let shell = router.daemon.shell();
    for route in [
        "198.19.1.0/24 nexthop via 198.18.2.3 weight 2 nexthop via 198.18.2.4",
        "blackhole 198.19.2.0/24",
        "fd00:18:9::/48 via fd00:18:2::3 mtu 1300",
    ] {
        router.far.run(&format!("ip route add {route}"));
    }
    let dump = router.far.run("ip route") + &router.far.run("ip -6 route");
    // The far host's default routes lead to the router itself.
    shell.write("dump", lines(dump.lines().filter(|line| !line.starts_with("default"))));
    assert!(router.command("route load dump").starts_with("loaded 3 routes, and skipped "));
    assert_eq!(
        router.command("route get 198.19.1.1 198.19.2.1 fd00:18:9::1 198.18.1.7 198.19.3.1"),
        "198.19.1.1 198.19.1.0/24 198.18.2.3,198.18.2.4\n\
         198.19.2.1 198.19.2.0/24 blackhole\n\
         fd00:18:9::1 fd00:18:9::/48 fd00:18:2::3\n\
         198.18.1.7 198.18.1.0/24 eth0\n\
         198.19.3.1 none\n"
    );

    router.near.run(&format!("ping -c 1 -w 30 {}", Router::FAR[0]));
    let neighbors = router.daemon.show("neighbor");
    let far = neighbors.iter().find(|it| it["address"] == Router::FAR[0]).unwrap();
    assert!(router.far.run("ip link show eth0").contains(far["mac"].as_str().unwrap()));
    assert_eq!([&far["port"], &far["state"]], ["eth1", "reachable"]);
    assert_eq!(router.daemon.total("interface", "forwarded"), 2);
}

#[test]
fn each_host_has_its_own_tables_and_its_sockets_use_them() {
    let stand = Stand::lab();
    let shell = stand.daemon().shell();
    let send = "bash -c 'echo > /dev/udp/198.19.0.1/9'";
    assert!(stand.client.attempt(send).stderr.contains("Network is unreachable"));
    shell.run(&format!("fastsock route add --host a 198.19.0.0/16 {SERVER}"));
    shell.write("rules", "deny udp to 198.19.0.1 port 9");
    shell.run("fastsock acl load rules --host b");
    stand.client.run(send);
    wait_until("the datagram reaches b", || stand.daemon().total("acl", "hits") == 1);

    assert_eq!(shell.run("fastsock route get --host b 198.19.0.1"), "198.19.0.1 none\n");
    assert!(!shell.run("fastsock show route --host b").contains("198.19."));
    for command in ["route del 198.19.0.0/16", "acl clear", "show route", "show neighbor"] {
        let complaint = refusal(shell, &format!("fastsock {command} --host c"));
        assert!(complaint.contains("the hosts are a, b"), "{complaint}");
    }
}

/// The kernel of the test's namespace has no route either, and so refuses too.
#[test]
fn a_running_program_follows_the_routes() {
    const PROGRAM: &str = "
import socket, subprocess
def sends(family, to):
    try:
        return socket.socket(family, socket.SOCK_DGRAM).sendto(b'x', (to, 9)) == 1
    except OSError:
        return False
for order in ['get 198.19.0.1', 'add 198.19.0.0/17 198.18.0.2', 'add ::/0 fd00:18::2',
              'del 198.19.0.0/17', 'load many --via 198.18.0.2']:
    subprocess.run(['fastsock', 'route', *order.split()], check=True, capture_output=True)
    print(*(int(sends(socket.AF_INET, to)) for to in ['198.19.0.1', '198.19.199.1']),
          int(sends(socket.AF_INET6, 'fd00:18:9::1')))
";
    let stand = Stand::lab();
    let shell = stand.daemon().shell();
    shell.write("program.py", PROGRAM);
    shell.write("many", lines((0..200).map(|third| format!("198.19.{third}.0/24"))));
    let output = shell.run("fastsock run -- python3 program.py");
    assert_eq!(output, "0 0 0\n1 0 0\n1 0 1\n0 0 1\n1 1 1\n");
    wait_until("all reach b", || stand.daemon().counter("ip_not_for_us") == 7);
}

#[test]
fn the_daemons_group_may_look_but_not_change() {
    if !is_root() {
        return crate::skip("only root can act as another user");
    }
    let router = Router::new("group = 65534", "");
    let shell = router.daemon.shell();
    shell.run("cp \"$(command -v fastsock)\" .");
    shell.write("long", "deny\n".repeat(1 << 20));
    let member = shell.with("setpriv --reuid=65534 --regid=65534 --clear-groups");
    assert_eq!(member.run("./fastsock route get 198.19.0.1"), "198.19.0.1 none\n");
    for command in ["route add 198.19.0.0/16 198.18.1.2", "acl clear", "acl load long"] {
        assert!(refusal(&member, &format!("./fastsock {command}")).contains("only root or"));
    }
}
