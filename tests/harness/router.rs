//! Linux hosts in two namespaces, with the stack as the router between them.
//!
//! ```text
//! near 198.18.1.2 --- eth0 198.18.1.1  router  198.18.2.1 eth1 --- 198.18.2.2 far
//!      fd00:18:1::2        fd00:18:1::1        fd00:18:2::1        fd00:18:2::2
//! ```

use crate::daemon::Daemon;
use crate::shell::Shell;
use crate::stand::{Host, Side};

pub struct Router {
    pub near: Host,
    pub far: Host,
    /// Its commands run on the router's own stack.
    pub own: Host,
    pub daemon: Daemon,
}

impl Router {
    pub const FAR: [&str; 2] = ["198.18.2.2", "fd00:18:2::2"];
    /// The router's addresses on the near side.
    pub const OWN: [&str; 2] = ["198.18.1.1", "fd00:18:1::1"];
    /// The near link's is 1500.
    pub const FAR_MTU: u16 = 1400;

    /// `settings` go at the top of the config, and `port_settings` into both ports.
    pub fn new(settings: &str, port_settings: &str) -> Self {
        let links = [(1, 1500), (2, Self::FAR_MTU)];
        let ports = links.map(|(link, mtu)| {
            format!(
                "[[port]]
                 host = 'b'
                 device = 'net_tap{link},iface=tap{link}'
                 addresses = ['198.18.{link}.1/24', 'fd00:18:{link}::1/64']
                 mtu = {mtu}
                 forwarding = true
                 {port_settings}\n"
            )
        });
        let daemon = Daemon::up(&Shell::isolated(), &format!("{settings}\n{}", ports.concat()));
        let [near, far] = links.map(|(link, mtu)| {
            let shell = daemon.shell().hand_over(&format!("tap{link}"));
            for step in [
                format!("link set tap{link} name eth0 mtu {mtu} up"),
                format!("address add 198.18.{link}.2/24 dev eth0"),
                format!("address add fd00:18:{link}::2/64 dev eth0 nodad"),
                format!("route add default via 198.18.{link}.1"),
                format!("route add default via fd00:18:{link}::1"),
            ] {
                shell.run(&format!("ip {step}"));
            }
            Host::on_kernel(shell)
        });
        Self { near, far, own: Host::stack(&daemon, Side::Server), daemon }
    }

    /// Runs `fastsock` with these arguments, which must succeed.
    #[track_caller]
    pub fn command(&self, arguments: &str) -> String {
        self.daemon.shell().run(&format!("fastsock {arguments}"))
    }

    /// One of `show errors`, over all ports.
    pub fn counter(&self, name: &str) -> u64 {
        self.daemon.counter(name)
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.daemon.print_state();
        }
    }
}
