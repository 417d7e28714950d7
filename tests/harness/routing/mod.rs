//! The stack as a router whose routes come from a routing daemon, beside a Linux router that runs
//! the same one. Link N has 198.18.N.0/24 and fd00:18:N::/64.
//!
//! ```text
//!          link 0               link 1              link 3
//! near .2 --------- .1 stack .1 ====== .2 peer .1 --------- .2 far
//!                               link 2
//! ```
//!
//! The stack's port `ethN` has the tap `linkN`, and the Linux machines call their ends `linkN` too.

mod bird;
mod frr;
mod tables;

use crate::daemon::Daemon;
use crate::process::Process;
use crate::shell::Shell;
use crate::waiting::wait_until;
pub use bird::start_bird;
pub use tables::{RouteTable, kernel_routes, learnt_routes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suite {
    Bird,
    /// It needs root, since its daemons change user.
    Frr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Bgp,
    Ospf,
}

/// One of the two routers.
#[derive(Clone, Copy)]
struct Speaker {
    /// The last number of its addresses on links 1 and 2.
    number: u8,
    /// The link to its host, which it announces.
    lan: u8,
}

pub struct RoutedNetwork {
    pub near: Shell,
    pub peer: Shell,
    pub far: Shell,
    pub daemon: Daemon,
    _speakers: Vec<Process>,
}

impl RoutedNetwork {
    pub const FAR: [&str; 2] = ["198.18.3.2", "fd00:18:3::2"];

    /// Returns once the stack has routes to `far` over both links, and `near` reaches it.
    pub fn new(suite: Suite, protocol: Protocol) -> Self {
        let port = |link| {
            format!(
                "[[port]]
                 device = 'net_tap{link},iface=wire{link}'
                 addresses = ['198.18.{link}.1/24', 'fd00:18:{link}::1/64']
                 forwarding = true
                 tap = 'link{link}'
                 kernel_routes = true\n"
            )
        };
        let daemon = Daemon::up(&Shell::isolated(), &[0, 1, 2].map(port).concat());
        let own = daemon.shell();
        let (near, peer) = (own.hand_over("wire0"), own.hand_over("wire1"));
        own.give("wire2", &peer);
        let far = peer.neighbor();
        peer.run("sysctl -w net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1");
        peer.run("sysctl -w net.ipv6.conf.all.keep_addr_on_down=1");
        for (shell, old_name, link, host) in [
            (&near, "wire0", 0, 2),
            (&peer, "wire1", 1, 2),
            (&peer, "wire2", 2, 2),
            (&peer, "eth0", 3, 1),
            (&far, "eth0", 3, 2),
        ] {
            shell.ip(&format!(
                "link set {old_name} down
                 link set {old_name} name link{link} up
                 address add 198.18.{link}.{host}/24 dev link{link}
                 address add fd00:18:{link}::{host}/64 dev link{link} nodad"
            ));
        }
        near.ip("route add default via 198.18.0.1\nroute add default via fd00:18::1");
        far.ip("route add default via 198.18.3.1\nroute add default via fd00:18:3::1");

        let speakers =
            [(own, Speaker { number: 1, lan: 0 }), (&peer, Speaker { number: 2, lan: 3 })];
        let speakers = speakers.map(|(shell, speaker)| match suite {
            Suite::Bird => bird::start(shell, speaker, protocol),
            Suite::Frr => frr::start(shell, speaker, protocol),
        });
        let network = Self { near, peer, far, daemon, _speakers: speakers.into() };
        network.await_ports(&["eth1", "eth2"]);
        network.await_answers();
        network
    }

    /// Waits until the stack has routes from the kernel to `far` out of just these ports.
    #[track_caller]
    pub fn await_ports(&self, ports: &[&str]) {
        for (topic, address) in ["ip", "ip6"].into_iter().zip(Self::FAR) {
            wait_until(&format!("{address} is routed by {ports:?}"), || {
                let rows = self.daemon.show(&format!("{topic} fib {address}"));
                let learnt = rows.iter().filter(|row| row["source"] == "kernel");
                let mut found: Vec<_> =
                    learnt.flat_map(|row| row["ports"].as_array()).flatten().collect();
                found.sort_by_key(|port| port.as_str());
                found.iter().map(|port| port.as_str()).eq(ports.iter().copied().map(Some))
            });
        }
    }

    /// Waits until `far` answers `near` in both IP versions.
    #[track_caller]
    pub fn await_answers(&self) {
        for address in Self::FAR {
            let ping = format!("ping -c 1 -W 0.5 {address}");
            wait_until(&format!("{address} answers"), || self.near.attempt(&ping).status.success());
        }
    }
}

impl Drop for RoutedNetwork {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.daemon.print_state();
            for shell in [self.daemon.shell(), &self.peer] {
                shell.attempt("sh -c 'ip -brief address; ip route; ip -6 route'");
            }
            self.daemon.shell().attempt("fastsock show route");
        }
    }
}
