//! ngtcp2's HTTP/3 server, which sends with UDP GSO.

use super::{ADDRESSES, Machine};
use crate::{MIB, random_file};

in_both_modes!(
    #[ignore = "in `make test-servers`"]
    ngtcp2
);
fn ngtcp2(machine: &Machine) {
    machine.set_up(
        "mkdir site
         openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
             -keyout key.pem -out cert.pem",
    );
    random_file(&machine.server, "site/file", 8 * MIB);
    let mut server = machine.server.start("gtlsserver -q -d site '*' 443 key.pem cert.pem");
    machine.await_sockets(&["udp 0.0.0.0:443", "udp [::]:443"]);

    for address in ADDRESSES {
        let options = "-q --exit-on-all-streams-close --download .";
        machine.client.run(&format!("gtlsclient {options} {address} 443 https://test/file"));
        machine.client.run("cmp file site/file");
        machine.client.run("rm file");
    }
    machine.assert_served(16 * MIB);

    // If GSO fails it says so, and goes on without.
    server.pid().signal(fastsock_tests::Signal::SIGINT);
    let log = server.outcome().stderr;
    assert!(!log.contains("sendmsg"), "{log}");
}
