//! Multicast and MAC addresses, on cards that filter them.

use fastsock_tests::{CLIENT, SERVER};

use super::iperf3;
use super::rig::{Rig, pair};
use crate::PYTHON;

#[test]
fn an_untrusted_vf_follows_new_addresses_and_groups() {
    let rig = Rig::new("iavf", "");
    let stand = rig.up(&pair(""));
    rig.shell.run("fastsock set interface ip address eth0 fd00:18::7:8/64 --host b");
    rig.await_fact(1, "takes 33:33:FF:07:00:08", 1);
    rig.await_fact(1, "reports ff02::1:ff07:8", 1);
    iperf3(&stand, &[("fd00:18::7:8", "-n 256K")]);

    // The filter holds 16 groups, so the last of these do not fit.
    let receive = format!(
        "from socket import *
udp = socket(type=SOCK_DGRAM)
udp.bind(('', 7000))
for number in range(1, 16):
    udp.setsockopt(IPPROTO_IP, IP_ADD_MEMBERSHIP, inet_aton(f'239.18.0.{{number}}') + inet_aton('{SERVER}'))
assert udp.recv(9) == b'hello'"
    );
    rig.shell.write("receive.py", receive);
    let receiver = stand.server.start(&format!("{PYTHON} receive.py"));
    rig.await_fact(1, "takes 01:00:5E:12:00:09", 1);
    let warning = "holds only 16 multicast groups";
    fastsock_tests::wait_until("it warns", || rig.shell.read("run/daemon.log").contains(warning));
    rig.shell.write("hello", "hello");
    stand.client.run(&format!(
        "socat -u OPEN:hello UDP4-DATAGRAM:239.18.0.9:7000,ip-multicast-if={CLIENT}"
    ));
    receiver.finish();
}

/// Its driver reports success for a list of any length.
#[test]
fn the_groups_that_an_82599_vf_ignores_are_warned_of() {
    let rig = Rig::new("ixgbevf", "");
    let stand = rig.up(&pair(""));
    let join = format!(
        "from socket import *
members = [socket(type=SOCK_DGRAM) for _ in range(30)]
for number, udp in enumerate(members, 1):
    udp.setsockopt(IPPROTO_IP, IP_ADD_MEMBERSHIP, inet_aton(f'239.18.0.{{number}}') + inet_aton('{SERVER}'))
udp.bind(('', 7000))
udp.recv(1)"
    );
    rig.shell.write("join.py", join);
    let _member = stand.server.start(&format!("{PYTHON} join.py"));
    let warning = "holds only 30 multicast groups";
    fastsock_tests::wait_until("it warns", || rig.shell.read("run/daemon.log").contains(warning));
}

#[test]
fn a_refused_mac_address_is_named_with_its_remedy() {
    let rig = Rig::new("ena", "");
    let config = pair("KEYS").replacen("KEYS", "mac = '02:00:00:00:00:07'", 1);
    rig.shell.write("mac.toml", config.replace("KEYS", ""));
    let said = rig.shell.run(&format!("{} fastsock up mac.toml 2>&1", rig.wrapper));
    assert!(said.contains("refuses the MAC address 02:00:00:00:00:07"), "{said}");
    assert!(said.contains("its own, 02:00:00:00:ca:00"), "{said}");
}
