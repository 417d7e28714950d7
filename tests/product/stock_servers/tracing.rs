//! tracepath and traceroute, which read ICMP errors from the error queue.

use fastsock_tests::{CLIENT, CLIENT6};

use super::Machine;

in_both_modes!(
    #[ignore = "in `make test-servers`"]
    traces
);
fn traces(machine: &Machine) {
    for far in [CLIENT, CLIENT6] {
        let trace = machine.server.run(&format!("tracepath -n {far}"));
        assert!(trace.contains("Resume: pmtu 1500 hops 1 back 1"), "{trace}");
        let trace = machine.server.run(&format!("traceroute -U -n -q 1 -m 1 -w 30 {far}"));
        assert!(trace.contains(&format!(" 1  {far} ")), "{trace}");
    }
    machine.assert_served(2 * 1500);
}
