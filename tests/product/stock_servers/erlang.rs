//! Distributed Erlang: a node registers with epmd over loopback, and a Linux node finds and calls it.

use super::Machine;
use crate::MIB;

in_both_modes!(
    #[ignore = "in `make test-servers`"]
    erlang
);
fn erlang(machine: &Machine) {
    let _nodes = [("4", "inet_tcp"), ("6", "inet6_tcp")].map(|(version, carrier)| {
        let erl = format!("erl -noshell -setcookie test -proto_dist {carrier}");
        let name = format!("node{version}@server{version}.example");
        let mut node =
            machine.server.start(&format!("{erl} -name {name} -eval 'io:format(\"up~n\")'"));
        node.await_output("up\n");
        let call = format!(
            "Bytes = rand:bytes({MIB}), Bytes = rpc:call('{name}', binary, copy, [Bytes]), halt()."
        );
        machine.client.run(&format!("{erl} -name caller@client.example -eval \"{call}\""));
        node
    });
    machine.assert_served(4 * MIB);
}
