//! Keeps a host's programs told of its routes and addresses, by which they choose between stack
//! and kernel.

use std::sync::{Arc, Weak};

use fastsock_protocols::host_config::PortConfig;
use fastsock_session::shared::{Segment, SharedRoutes};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct RoutePublisher(Arc<Mutex<Board>>);

#[derive(Default)]
struct Board {
    prefixes: Vec<IpNet>,
    ports: Vec<PortConfig>,
    readers: Vec<Weak<Segment>>,
}

impl RoutePublisher {
    /// A host with more than fit is said to route everything; the stack then has the last word.
    pub fn post(&self, prefixes: impl Iterator<Item = IpNet>) {
        let mut board = self.0.lock();
        board.prefixes = prefixes.take(SharedRoutes::CAPACITY + 1).collect();
        if board.prefixes.len() > SharedRoutes::CAPACITY {
            board.prefixes = vec![Ipv4Net::default().into(), Ipv6Net::default().into()];
        }
        board.tell_all();
    }

    pub fn post_ports(&self, ports: &[PortConfig]) {
        let mut board = self.0.lock();
        board.ports = ports.to_vec();
        board.tell_all();
    }

    pub(super) fn ports(&self) -> Vec<PortConfig> {
        self.0.lock().ports.clone()
    }

    pub(super) fn subscribe(&self, reader: &Arc<Segment>) {
        let mut board = self.0.lock();
        board.readers.retain(|reader| reader.strong_count() > 0);
        board.readers.push(Arc::downgrade(reader));
        board.tell(reader);
    }
}

impl Board {
    fn tell_all(&self) {
        self.readers.iter().filter_map(Weak::upgrade).for_each(|reader| self.tell(&reader));
    }

    fn tell(&self, reader: &Segment) {
        let own = self.ports.iter().flat_map(|port| &port.addresses);
        reader.subnets.publish(own.clone().map(|net| (net.addr(), net.prefix_len())));
        reader.addresses.publish(own.map(|net| (net.addr(), net.max_prefix_len())));
        reader.routes.publish(self.prefixes.iter().map(|to| (to.addr(), to.prefix_len())));
    }
}
