//! Cards that fail and ask for a reset.

use fastsock_tests::{SERVER6, wait_until};

use super::iperf3;
use super::rig::{Rig, pair};
use crate::PYTHON;

/// Echoes random blocks over one connection, until the file `stop` appears.
const ECHO_CLIENT: &str = "import os, socket, sys
peer = socket.create_connection((sys.argv[1], 7000))
def echo():
    sent = os.urandom(30000)
    peer.sendall(sent)
    assert peer.recv(len(sent), socket.MSG_WAITALL) == sent
echo()
print('connected', flush=True)
while not os.path.exists('stop'):
    echo()
echo()";

/// The second reset finds the PF down, and must be tried again.
fn recovers(model: &str, keys: &str) {
    let rig = Rig::new(model, "");
    let stand = rig.up(&pair("KEYS").replacen("KEYS", "", 1).replace("KEYS", keys));
    let (daemon, shell) = (stand.daemon(), &rig.shell);
    let is_up = || daemon.show("interface")[1]["up"] == true;
    let _echo = stand.server.serve("socat TCP4-LISTEN:7000 PIPE", 7000);
    shell.write("client.py", ECHO_CLIENT);
    let mut client = stand.client.start(&format!("{PYTHON} client.py 198.18.0.2"));
    client.await_output("connected");

    shell.write("reset1", "");
    wait_until("the card is back", || daemon.counter("device_reset") == 1 && is_up());
    rig.await_fact(1, "reports ff02::1:ff00:2", 1);
    let reports = rig.facts(1, "reports ff02::1:ff00:2").len();

    shell.write("pf-down", "");
    shell.write("reset1", "");
    rig.await_fact(1, "could not be reset", 3);
    assert!(!is_up());
    std::fs::remove_file(shell.path("pf-down")).unwrap();
    wait_until("the card is back again", is_up);

    shell.write("stop", "");
    client.finish();
    rig.await_fact(1, "reports ff02::1:ff00:2", reports + 1);
    // This needs the card's groups and its RSS to be as they were.
    iperf3(&stand, &[(SERVER6, "-P 4 -n 1M")]);
    assert_eq!(["device_reset", "handed_off"].map(|it| daemon.counter(it)), [2, 0]);
}

#[test]
fn a_connection_outlives_the_resets_of_a_vf() {
    recovers("iavf", "mac = '02:00:00:00:00:07'");
}

/// Only its driver's timer notices the failure.
#[test]
fn a_connection_outlives_the_resets_of_an_ena() {
    recovers("ena", "");
}
