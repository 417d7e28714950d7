//! The limit on the number of the daemon's descriptors that each user's programs may hold.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use fastsock_session::Errno;

use crate::refusals::{Refusal, Refusals};
use crate::session_limits::SessionLimits;

/// Counts one descriptor against a user's quota until it is dropped.
pub(super) type Ticket = Rc<()>;

pub(super) struct Quota {
    limits: Arc<SessionLimits>,
    /// A user's tickets are clones of the entry here, so its reference count tells how many there
    /// are.
    by_user: HashMap<u32, Ticket>,
    refusals: Arc<Refusals>,
}

impl Quota {
    pub(super) fn new(limits: Arc<SessionLimits>, refusals: Arc<Refusals>) -> Self {
        Self { limits, by_user: HashMap::new(), refusals }
    }

    pub(super) fn take(&mut self, uid: u32) -> Result<Ticket, Errno> {
        let first_ticket = self.by_user.entry(uid).or_default();
        if Rc::strong_count(first_ticket) > self.limits.control_connections() {
            return Err(self.refusals.note(Refusal::ControlConnections));
        }
        Ok(first_ticket.clone())
    }
}
