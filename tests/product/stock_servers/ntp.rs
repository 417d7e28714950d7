//! chrony, under its seccomp filter. With `-x` neither end ever sets the clock.

use fastsock_tests::{CLIENT, CLIENT6, number_after};

use super::{ADDRESSES, Machine, fetched};

const NTP_PACKET_BYTES: u64 = 48;

in_both_modes!(chrony);
fn chrony(machine: &Machine) {
    let package = fetched("chrony");
    // The package is only unpacked, so this does the work of its installation too.
    machine.set_up(&format!(
        "id _chrony || useradd --system _chrony
         rm -rf /etc/chrony
         mkdir -p /etc/chrony/conf.d
         cp {package}/usr/share/chrony/chrony.* /etc/chrony
         install -d -o _chrony /var/lib/chrony /var/log/chrony
         sed -i '/^pool /d' /etc/chrony/chrony.conf
         printf '%s\\n' 'allow 198.18.0.0/15' 'allow fd00:18::/32' 'local stratum 8' \\
             >/etc/chrony/conf.d/test.conf"
    ));
    let chronyd = format!("{package}/usr/sbin/chronyd -x");
    machine.server.run(&format!("{chronyd} -F 1"));
    machine.await_sockets(&["udp 0.0.0.0:123", "udp [::]:123"]);

    for address in ADDRESSES {
        let source = format!("'server {address} iburst maxsamples 1' 'pidfile /run/client.pid'");
        let report = machine.client.run(&format!("{chronyd} -Q -u root {source} 2>&1"));
        // Both ends read one clock, so only a wrong timestamp makes them differ this much.
        let offset = number_after("System clock wrong by", &report.replace("by -", "by "));
        assert!(offset < 10.0, "{report}");
    }
    let chronyc = format!("{package}/usr/bin/chronyc -n");
    let clients = machine.server.run(&format!("{chronyc} clients"));
    assert!(clients.contains(CLIENT) && clients.contains(CLIENT6), "{clients}");
    let tracking = machine.server.run(&format!("{chronyc} -h 127.0.0.1 tracking"));
    assert_eq!(number_after("Stratum         :", &tracking), 8.0);
    machine.assert_served_beside_loopback(4 * NTP_PACKET_BYTES);
}
