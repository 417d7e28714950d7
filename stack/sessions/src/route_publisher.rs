//! Publishes a host's routes and addresses to the segments of its applications. A program uses them
//! to choose between the stack and the kernel for each socket.

use std::sync::{Arc, Weak};

use fastsock_protocols::host_config::PortConfig;
use fastsock_session::shared::{Segment, SharedRoutes};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct RoutePublisher(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    prefixes: Vec<IpNet>,
    ports: Vec<PortConfig>,
    subscribers: Vec<Weak<Segment>>,
}

impl RoutePublisher {
    /// Replaces the routes. If they do not all fit, default routes are published in their place,
    /// and the stack itself refuses what it cannot reach.
    pub fn publish_routes(&self, prefixes: impl Iterator<Item = IpNet>) {
        let mut state = self.0.lock();
        state.prefixes = prefixes.take(SharedRoutes::CAPACITY + 1).collect();
        if state.prefixes.len() > SharedRoutes::CAPACITY {
            state.prefixes = vec![Ipv4Net::default().into(), Ipv6Net::default().into()];
        }
        state.write_to_all();
    }

    pub fn publish_ports(&self, ports: &[PortConfig]) {
        let mut state = self.0.lock();
        state.ports = ports.to_vec();
        state.write_to_all();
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
}

impl State {
    fn write_to_all(&self) {
        self.subscribers
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|segment| self.write_to(&segment));
    }

    fn write_to(&self, segment: &Segment) {
        let own = self.ports.iter().flat_map(|port| &port.addresses);
        segment.subnets.publish(own.clone().map(|net| (net.addr(), net.prefix_len())));
        segment.addresses.publish(own.map(|net| (net.addr(), net.max_prefix_len())));
        segment.routes.publish(self.prefixes.iter().map(|to| (to.addr(), to.prefix_len())));
    }
}
