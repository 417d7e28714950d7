//! How many of the daemon's descriptors each user's programs hold.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastsock_session::Errno;

/// Stands for one descriptor until it is dropped.
pub type Ticket = Rc<()>;

pub struct Quota {
    limit: usize,
    /// A user's tickets are the other references to this one.
    by_user: HashMap<u32, Ticket>,
    refused: Arc<AtomicU64>,
}

impl Quota {
    pub fn new(limit: usize, refused: Arc<AtomicU64>) -> Self {
        Self { limit, by_user: HashMap::new(), refused }
    }

    pub fn take(&mut self, uid: u32) -> Result<Ticket, Errno> {
        let stub = self.by_user.entry(uid).or_default();
        if Rc::strong_count(stub) > self.limit {
            return Err(self.refuse());
        }
        Ok(stub.clone())
    }

    pub fn refuse(&self) -> Errno {
        self.refused.fetch_add(1, Relaxed);
        Errno::USERS
    }
}
