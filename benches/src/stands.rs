//! The contestants. Each has CPUs 0 and 1, an MTU of 1500, and real checksums.

use fastsock_tests::{Daemon, Shell, Stand};

/// The lab on its defaults: the stack of both hosts on one CPU, and both programs on the other.
pub fn fastsock() -> Stand {
    let mut stand = Stand::on(&Daemon::lab(&Shell::isolated().with("taskset -c 0")));
    stand.client.pin(1);
    stand.server.pin(1);
    stand
}

/// A CPU for each host. It gets GRO, as behind a NIC, and is not held back by TIME-WAIT.
pub fn linux() -> Stand {
    let mut stand = Stand::linux();
    for (cpu, host) in [&mut stand.client, &mut stand.server].into_iter().enumerate() {
        host.run("ethtool -K eth0 gro on");
        host.run("ip route change 198.18.0.0/24 dev eth0 congctl cubic");
        host.run("echo 1 > /proc/sys/net/ipv4/tcp_tw_reuse");
        host.run("echo 1024 65535 > /proc/sys/net/ipv4/ip_local_port_range");
        host.pin(cpu);
    }
    stand
}
