//! The limit on the number of the daemon's descriptors that each user's programs may hold.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastsock_session::Errno;

/// Counts one descriptor against a user's quota until it is dropped.
pub(super) type Ticket = Rc<()>;

pub(super) struct Quota {
    limit: usize,
    /// A user's tickets are clones of the entry here, so its reference count tells how many there
    /// are.
    by_user: HashMap<u32, Ticket>,
    refused: Arc<AtomicU64>,
}

impl Quota {
    pub(super) fn new(limit: usize, refused: Arc<AtomicU64>) -> Self {
        Self { limit, by_user: HashMap::new(), refused }
    }

    pub(super) fn take(&mut self, uid: u32) -> Result<Ticket, Errno> {
        let first_ticket = self.by_user.entry(uid).or_default();
        if Rc::strong_count(first_ticket) > self.limit {
            return Err(self.refuse());
        }
        Ok(first_ticket.clone())
    }

    /// Counts a refusal, and returns the error for it.
    pub(super) fn refuse(&self) -> Errno {
        self.refused.fetch_add(1, Relaxed);
        Errno::USERS
    }
}
