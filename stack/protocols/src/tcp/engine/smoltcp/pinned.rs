//! Loss detection on a connection that is pinned to smoltcp.
//!
//! What smoltcp sends again is marked as lost, and so leaves under our congestion window and pace.

use super::reassembly::Held;
use super::{Mode, SmoltcpEngine};
use crate::tcp::engine::Context;
use crate::util::time::Instant;

pub struct Pinned {
    /// smoltcp's retransmission timer, as of its last turn.
    pub retransmit_at: Instant,
    /// smoltcp has been shown a segment since its last turn.
    has_news: bool,
    pub held: Option<Held>,
}

impl Pinned {
    pub fn new() -> Self {
        Self { retransmit_at: Instant::NEVER, has_news: false, held: None }
    }

    pub fn note_ack(&mut self, has_restarted_timer: bool) {
        self.has_news = true;
        if has_restarted_timer {
            self.retransmit_at = Instant::NEVER;
        }
    }

    pub fn wants_turn(&self, now: Instant) -> bool {
        self.has_news || self.retransmit_at <= now
    }
}

impl SmoltcpEngine {
    /// Lets smoltcp send all that it wants to. Returns whether its timer has run out.
    pub(super) fn find_losses(&mut self, cx: &mut Context) -> bool {
        let (mut has_resent, mut deadline) = (false, cx.driver.deadline(&self.socket, cx.now));
        while deadline <= cx.now
            && let Some(piece) = self.egress(cx)
        {
            has_resent |= piece.span() > 0;
            deadline = cx.driver.deadline(&self.socket, cx.now);
        }
        let Mode::Pinned(pinned) = &mut self.mode else { return false };
        let has_timed_out = has_resent && pinned.retransmit_at <= cx.now;
        (pinned.retransmit_at, pinned.has_news) = (deadline, false);
        let sender = &mut cx.tcb.sender;
        if has_timed_out {
            sender.on_timeout(cx.now);
        } else if has_resent && !sender.is_recovering() {
            sender.mark_first_lost(cx.now);
            sender.on_loss();
        }
        has_timed_out
    }
}
