//! iperf 2's multicast in both directions, through a Linux bridge that snoops IGMP and MLD.

use fastsock_tests::{CLIENT, CLIENT6, Host, Process, SERVER, SERVER6, wait_until};

use super::Machine;

const DATAGRAMS: u64 = 50;
const DATAGRAM_BYTES: u64 = 1000;
/// RFC 3376 section 8.1: a host reports a change this often without being asked.
const ROBUSTNESS: usize = 2;

struct Channel {
    group: &'static str,
    is_source_specific: bool,
}

const CHANNELS: [Channel; 4] = [
    Channel { group: "233.252.0.1", is_source_specific: false },
    Channel { group: "232.0.18.1", is_source_specific: true },
    Channel { group: "ff15::18:1", is_source_specific: false },
    Channel { group: "ff35::8018:1", is_source_specific: true },
];

impl Channel {
    fn is_ipv6(&self) -> bool {
        self.group.contains(':')
    }

    fn iperf(&self) -> String {
        format!("iperf -u -l {DATAGRAM_BYTES}{}", if self.is_ipv6() { " -V" } else { "" })
    }

    /// The one of a sender's two addresses that a receiver names, if it names any.
    fn source<'a>(&self, sender: [&'a str; 2]) -> Option<&'a str> {
        self.is_source_specific.then_some(sender[usize::from(self.is_ipv6())])
    }

    fn join(&self, receiver: &Host, sender: [&str; 2]) -> Process {
        let source = self.source(sender).map(|it| format!("-H {it}")).unwrap_or_default();
        receiver.start(&format!("{} -s -B {} {source}", self.iperf(), self.group))
    }

    fn assert_delivers(&self, sender: &Host, receiver: &mut Process) {
        let bytes = DATAGRAMS * DATAGRAM_BYTES;
        sender.run(&format!("{} -c {} -b 10M -n {bytes}", self.iperf(), self.group));
        receiver.await_output(" (0%)");
    }
}

/// Moves the client's addresses to a bridge. Its querier asks ten times a second, and it forgets a
/// silent member only after the test's patience has ended.
fn add_bridge(machine: &Machine, igmp_version: u8, mld_version: u8) {
    let script = format!(
        "ip address flush dev eth0
         echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
         ip link add br0 type bridge mcast_snooping 1 mcast_querier 1 \
             mcast_igmp_version {igmp_version} mcast_mld_version {mld_version} \
             mcast_query_interval 10 mcast_startup_query_interval 10 \
             mcast_query_response_interval 10 mcast_last_member_interval 10
         ip link set eth0 master br0
         ip link set br0 up
         ip address add {CLIENT}/24 dev br0
         ip address add {CLIENT6}/64 dev br0
         ip route add 224.0.0.0/4 dev br0
         ip route add multicast ff00::/8 dev br0 table local metric 1"
    );
    machine.client.write("bridge", script);
    machine.client.run("sh -e bridge");
}

/// The bridge learns of the join, learns of it again by its queries, and learns of the leave.
fn assert_receives(machine: &Machine, channel: &Channel) {
    let source = channel.source([CLIENT, CLIENT6]).map(|it| format!(" src {it}"));
    let group = format!("dev br0 port eth0 grp {}", channel.group);
    let entry = format!("{group}{} ", source.unwrap_or_default());
    let is_member = || machine.client.run("bridge mdb").contains(&entry);

    let mut receiver = channel.join(&machine.server, [CLIENT, CLIENT6]);
    for _ in 0..ROBUSTNESS {
        wait_until(&format!("the bridge has {entry}"), is_member);
        machine.client.run(&format!("bridge mdb del {group}"));
    }
    wait_until("the stack answers a query", is_member);
    channel.assert_delivers(&machine.client, &mut receiver);
    machine.assert_served(DATAGRAMS * DATAGRAM_BYTES);
    drop(receiver);
    wait_until(&format!("the bridge drops {entry}"), || !is_member());
}

fn assert_receives_each(machine: &Machine, is_source_specific: bool) {
    let channels = CHANNELS.iter().filter(|it| it.is_source_specific == is_source_specific);
    channels.for_each(|channel| assert_receives(machine, channel));
}

in_both_modes!(iperf_receives_from_one_source);
fn iperf_receives_from_one_source(machine: &Machine) {
    add_bridge(machine, 3, 2);
    assert_receives_each(machine, true);
}

in_both_modes!(
    #[ignore = "in `make test-servers`"]
    iperf_receives_from_any_source
);
fn iperf_receives_from_any_source(machine: &Machine) {
    add_bridge(machine, 3, 2);
    assert_receives_each(machine, false);
}

in_both_modes!(
    #[ignore = "in `make test-servers`"]
    iperf_receives_under_older_queriers
);
fn iperf_receives_under_older_queriers(machine: &Machine) {
    add_bridge(machine, 2, 1);
    assert_receives_each(machine, false);
}

in_both_modes!(iperf_sends);
fn iperf_sends(machine: &Machine) {
    machine.client.run("ip route add 224.0.0.0/4 dev eth0");
    for channel in &CHANNELS {
        let mut receiver = channel.join(&machine.client, [SERVER, SERVER6]);
        wait_until("Linux has joined", || {
            machine.client.run("ip maddress show eth0").contains(channel.group)
        });
        channel.assert_delivers(&machine.server, &mut receiver);
    }
    machine.assert_served(CHANNELS.len() as u64 * DATAGRAMS * DATAGRAM_BYTES);
}
