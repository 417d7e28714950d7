//! Publishes a host's ports, addresses and routes to its applications.
//!
//! Each segment has the prefixes by which a program chooses between the stack and the kernel for
//! each socket. The full description is a file that a program asks for, and the segment has only
//! its version.

use std::fs::File;
use std::io::Write;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, Weak};

use fastsock_protocols::host_config::PortConfig;
use fastsock_protocols::route::addresses::link_local;
use fastsock_protocols::route::{Fib, RouteTable};
use fastsock_session::network::{Address, Network, Port};
use fastsock_session::shared::{Segment, SharedRoutes};
use fastsock_session::{Errno, netlink_signal};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, SealFlags};

#[derive(Clone, Default)]
pub struct RoutePublisher(Arc<Mutex<State>>);

/// A program's netlink socket, which is signalled at each change for as long as this exists.
pub(super) struct Watcher {
    pub socket: OwnedFd,
    pub inode: u32,
}

#[derive(Default)]
struct State {
    prefixes: Vec<IpNet>,
    ports: Vec<PortConfig>,
    fib: Option<Arc<Fib>>,
    network: Network,
    version: u32,
    /// The network as a file, and the version that it holds. All programs share it, so those that
    /// keep it open cost no more memory than one.
    file: Option<(u32, OwnedFd)>,
    subscribers: Vec<Weak<Segment>>,
    watchers: Vec<Weak<Watcher>>,
    on_link_change: Option<Box<dyn Fn() + Send>>,
}

impl RoutePublisher {
    /// Replaces the routes. If they do not all fit in a segment, it gets default routes in their
    /// place, and the stack itself refuses what it cannot reach.
    pub fn publish_routes(&self, table: &RouteTable) {
        let (routes, mut state) = (table.published(), self.0.lock());
        state.prefixes = table.prefixes().take(SharedRoutes::CAPACITY + 1).collect();
        if state.prefixes.len() > SharedRoutes::CAPACITY {
            state.prefixes = vec![Ipv4Net::default().into(), Ipv6Net::default().into()];
        }
        let (_old_fib, has_changed) =
            (state.fib.replace(table.fib()), state.network.routes != routes);
        state.network.routes = routes;
        state.announce(has_changed);
        // Freeing a large FIB must not hold up the control server.
        drop(state);
    }

    /// Replaces the addresses. Ports begin up and with a carrier, and later keep their state.
    pub fn publish_ports(&self, ports: &[PortConfig]) {
        let mut state = self.0.lock();
        if state.network.ports.is_empty() {
            state.network.ports = (0..).zip(ports).map(describe_port).collect();
        }
        (state.ports, state.network.addresses) = (ports.to_vec(), describe_addresses(ports));
        state.announce(true);
        // Made now, so that the number of the daemon's descriptors does not depend on its programs.
        let _ = state.current_file();
    }

    pub fn publish_is_up(&self, port: usize, is_up: bool) {
        let mut state = self.0.lock();
        let was_up = std::mem::replace(&mut state.network.ports[port].is_up, is_up);
        state.announce_link(was_up != is_up);
    }

    pub fn publish_carrier(&self, port: usize, has_carrier: bool) {
        let mut state = self.0.lock();
        let had_carrier =
            std::mem::replace(&mut state.network.ports[port].has_carrier, has_carrier);
        state.announce_link(had_carrier != has_carrier);
    }

    /// Whether each port has been set down or has no carrier.
    pub fn ports_down(&self) -> Vec<bool> {
        self.0.lock().network.ports.iter().map(|port| !(port.is_up && port.has_carrier)).collect()
    }

    /// Has `notify` called whenever [`Self::ports_down`] may have changed. It must not block, or use
    /// this publisher.
    pub fn on_link_change(&self, notify: impl Fn() + Send + 'static) {
        self.0.lock().on_link_change = Some(Box::new(notify));
    }

    pub(super) fn ports(&self) -> Vec<PortConfig> {
        self.0.lock().ports.clone()
    }

    pub(super) fn subscribe(&self, segment: &Arc<Segment>) {
        let mut state = self.0.lock();
        state.subscribers.retain(|segment| segment.strong_count() > 0);
        state.subscribers.push(Arc::downgrade(segment));
        state.write_to(segment);
    }

    /// `known` is the version that the watcher's program has seen.
    pub(super) fn watch(&self, watcher: &Arc<Watcher>, known: u32) {
        let mut state = self.0.lock();
        state.watchers.retain(|watcher| watcher.strong_count() > 0);
        state.watchers.push(Arc::downgrade(watcher));
        if known != state.version {
            netlink_signal::send(&watcher.socket);
        }
    }

    /// The network's version, and a file that describes it.
    pub(super) fn network(&self) -> Result<(u32, OwnedFd), Errno> {
        let mut state = self.0.lock();
        Ok((state.version, rustix::io::fcntl_dupfd_cloexec(state.current_file()?, 0)?))
    }

    /// A file that describes a network of only the route to `address`.
    pub(super) fn route_to(&self, address: IpAddr) -> Result<OwnedFd, Errno> {
        let routes = self.0.lock().fib.as_ref().map(|fib| fib.published_route(address));
        sealed_file(&Network { routes: routes.unwrap_or_default(), ..Network::default() })
    }
}

impl State {
    fn announce_link(&mut self, has_changed: bool) {
        self.announce(has_changed);
        self.on_link_change.iter().filter(|_| has_changed).for_each(|notify| notify());
    }

    fn announce(&mut self, has_network_changed: bool) {
        if has_network_changed {
            self.version = self.version.wrapping_add(1).max(1);
        }
        self.subscribers
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|segment| self.write_to(&segment));
        if has_network_changed {
            // Forks share a socket, which must be signalled only once.
            let mut watchers: Vec<_> = self.watchers.iter().filter_map(Weak::upgrade).collect();
            watchers.sort_unstable_by_key(|watcher| watcher.inode);
            watchers.dedup_by_key(|watcher| watcher.inode);
            watchers.iter().for_each(|watcher| netlink_signal::send(&watcher.socket));
        }
    }

    fn write_to(&self, segment: &Segment) {
        let configured = self.ports.iter().flat_map(|port| &port.addresses);
        segment.subnets.publish(configured.map(|net| (net.addr(), net.prefix_len())));
        let own = self.network.addresses.iter().map(|own| IpNet::from(own.ip.get()));
        segment.addresses.publish(own.map(|host| (host.addr(), host.prefix_len())));
        segment.routes.publish(self.prefixes.iter().map(|to| (to.addr(), to.prefix_len())));
        segment.network_version.store(self.version, Release);
    }

    fn current_file(&mut self) -> Result<&OwnedFd, Errno> {
        let file = match self.file.take() {
            Some((version, file)) if version == self.version => file,
            _ => sealed_file(&self.network)?,
        };
        Ok(&self.file.insert((self.version, file)).1)
    }
}

fn describe_port((number, port): (u16, &PortConfig)) -> Port {
    let (name, mac, mtu) = (Port::padded_name(&port.name).unwrap_or_default(), port.mac, port.mtu);
    Port { name, mac, number, mtu, is_up: true, has_carrier: true }
}

/// Link-local addresses come last, so they are the first to be left out of a full segment.
fn describe_addresses(ports: &[PortConfig]) -> Vec<Address> {
    let numbered = || (0..).zip(ports);
    let configured =
        numbered().flat_map(|(number, port)| port.addresses.iter().map(move |net| (number, *net)));
    let automatic = numbered()
        .map(|(number, port)| (number, port, link_local(port.mac)))
        .filter(|(_, port, net)| {
            port.mtu >= PortConfig::MIN_IPV6_MTU && !port.addresses.contains(net)
        })
        .map(|(number, _, net)| (number, net));
    let describe = |(port, net): (u16, IpNet)| Address {
        ip: net.addr().into(),
        length: net.prefix_len().into(),
        port,
    };
    configured.chain(automatic).map(describe).collect()
}

fn sealed_file(network: &Network) -> Result<OwnedFd, Errno> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(rustix::fs::memfd_create("network", flags)?);
    file.write_all(&network.to_bytes()).map_err(|_| Errno::NOMEM)?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW)?;
    Ok(file.into())
}
