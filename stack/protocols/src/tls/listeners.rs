//! A host's TLS listeners. They are shared, because any lcore may accept a listener's connections.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use foldhash::HashMap;
use parking_lot::RwLock;
use rustls::ServerConfig;

use crate::boundary::sessions::Tag;

#[derive(Default)]
pub(crate) struct Listeners {
    configs: RwLock<HashMap<Tag, Arc<ServerConfig>>>,
    /// Lets a host without TLS listeners skip the lock.
    has_any: AtomicBool,
}

impl Listeners {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        !self.has_any.load(Acquire)
    }

    #[inline]
    pub(crate) fn get(&self, listener: Tag) -> Option<Arc<ServerConfig>> {
        if self.is_empty() { None } else { self.configs.read().get(&listener).cloned() }
    }

    pub(crate) fn add(&self, listener: Tag, config: Arc<ServerConfig>) {
        let mut configs = self.configs.write();
        configs.insert(listener, config);
        self.has_any.store(true, Release);
    }

    /// Removes the listener. `tag` may be that of any socket that has been released.
    pub(crate) fn remove(&self, tag: Tag) {
        if self.get(tag).is_some() {
            let mut configs = self.configs.write();
            configs.remove(&tag);
            self.has_any.store(!configs.is_empty(), Release);
        }
    }
}
