//! Keeps a host's programs told of its routes, by which they choose between stack and kernel.

use std::sync::{Arc, Weak};

use fastsock_session::shared::{Segment, SharedRoutes};
use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct Bulletin(Arc<Mutex<Board>>);

#[derive(Default)]
struct Board {
    prefixes: Vec<IpNet>,
    readers: Vec<Weak<Segment>>,
}

impl Bulletin {
    /// A host with more than fit is said to route everything; the stack then has the last word.
    pub fn post(&self, prefixes: impl Iterator<Item = IpNet>) {
        let mut board = self.0.lock();
        board.prefixes = prefixes.take(SharedRoutes::CAPACITY + 1).collect();
        if board.prefixes.len() > SharedRoutes::CAPACITY {
            board.prefixes = vec![Ipv4Net::default().into(), Ipv6Net::default().into()];
        }
        board.readers.iter().filter_map(Weak::upgrade).for_each(|reader| board.tell(&reader));
    }

    pub(super) fn subscribe(&self, reader: &Arc<Segment>) {
        let mut board = self.0.lock();
        board.readers.retain(|reader| reader.strong_count() > 0);
        board.readers.push(Arc::downgrade(reader));
        board.tell(reader);
    }
}

impl Board {
    fn tell(&self, reader: &Segment) {
        reader.routes.publish(self.prefixes.iter().map(|to| (to.addr(), to.prefix_len())));
    }
}
