//! Loss detection on a connection that is pinned to smoltcp.
//!
//! What smoltcp retransmits is only marked as lost. The control block then sends it, subject to the
//! congestion window and pacing.

use super::reassembly::OutOfOrder;
use super::{Mode, SmoltcpEngine};
use crate::tcp::engine::Context;
use crate::util::time::Instant;

pub(super) struct Pinned {
    /// The deadline of smoltcp's retransmission timer, as of the last poll.
    pub retransmit_at: Instant,
    /// smoltcp has been given a segment since it was last polled.
    has_input: bool,
    pub held: Option<OutOfOrder>,
}

impl Pinned {
    pub(super) fn new() -> Self {
        Self { retransmit_at: Instant::NEVER, has_input: false, held: None }
    }

    pub(super) fn note_ack(&mut self, has_restarted_timer: bool) {
        self.has_input = true;
        if has_restarted_timer {
            self.retransmit_at = Instant::NEVER;
        }
    }

    pub(super) fn wants_turn(&self, now: Instant) -> bool {
        self.has_input || self.retransmit_at <= now
    }
}

impl SmoltcpEngine {
    /// Polls smoltcp, and marks what it retransmits as lost. Returns whether its retransmission
    /// timer has expired.
    pub(super) fn find_losses(&mut self, cx: &mut Context) -> bool {
        let (mut has_resent, mut deadline) = (false, cx.driver.deadline(&self.socket, cx.now));
        while deadline <= cx.now
            && let Some(range) = self.egress(cx)
        {
            has_resent |= range.seg_len() > 0;
            deadline = cx.driver.deadline(&self.socket, cx.now);
        }
        let Mode::Pinned(pinned) = &mut self.mode else { return false };
        let has_timed_out = has_resent && pinned.retransmit_at <= cx.now;
        (pinned.retransmit_at, pinned.has_input) = (deadline, false);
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
