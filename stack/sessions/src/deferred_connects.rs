//! With several lcores, a program is told one turn late that its connection is established.
//!
//! By then the handshake's last ACK has left, and on a cable it has arrived. Otherwise the
//! program's next connection, on another lcore, could overtake this one in the server's accept
//! queue.

use fastsock_protocols::boundary::sessions::Tag;

#[derive(Default)]
pub(crate) struct DeferredConnects {
    this_turn: Vec<Tag>,
    last_turn: Vec<Tag>,
}

impl DeferredConnects {
    pub(crate) fn defer(&mut self, tag: Tag) {
        self.this_turn.push(tag);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.this_turn.is_empty() && self.last_turn.is_empty()
    }

    /// Removes the session's deferred event, and returns whether it had one. This is for a session
    /// that has a later event, which must not be reported first.
    #[inline]
    pub(crate) fn take(&mut self, tag: Tag) -> bool {
        [&mut self.this_turn, &mut self.last_turn].into_iter().any(|tags| {
            tags.iter()
                .position(|deferred| *deferred == tag)
                .map(|at| tags.swap_remove(at))
                .is_some()
        })
    }

    /// Returns the next connection that has waited a turn. When none is left it returns `None` and
    /// starts the next turn's list.
    #[inline]
    pub(crate) fn next_due(&mut self) -> Option<Tag> {
        self.last_turn.pop().or_else(|| {
            std::mem::swap(&mut self.this_turn, &mut self.last_turn);
            None
        })
    }
}
