//! The deadlines that move a connection off smoltcp: when a tail loss probe would be due, and when
//! it has become idle.

use fastsock_session::{Congestion, Options};

use crate::summary::MoveReason;
use crate::tcp::TIMER_GRAIN;
use crate::tcp::tcb::Tcb;
use crate::tcp::tcb::rtt::SECOND;
use crate::util::time::Instant;

/// After this long without data either way, smoltcp's socket is freed.
const IDLE_LIMIT: u64 = SECOND;
/// The limit on grace periods in a row. An lcore that is always late, as when a program polls it
/// slowly, must still detect losses.
const MAX_GRACES: u8 = 3;

pub(super) struct Movable {
    /// When the connection last sent data or received an ACK.
    pub active_at: Instant,
    /// The end of the grace period that an ACK gets once the probe's deadline has passed.
    grace_until: Option<Instant>,
    graces: u8,
}

impl Movable {
    pub(super) fn new(now: Instant) -> Self {
        Self { active_at: now, grace_until: None, graces: 0 }
    }

    #[inline]
    pub(super) fn note_activity(&mut self, now: Instant) {
        *self = Self::new(now);
    }

    #[inline(always)]
    pub(super) fn deadline(&self, tcb: &Tcb) -> Instant {
        if tcb.seq.in_flight() == 0 {
            return self.active_at.max(tcb.acks.last_data_at).plus_nanos(IDLE_LIMIT);
        }
        self.grace_until.unwrap_or_else(|| {
            let timeout_at = tcb.seq.waiting_since.plus_nanos(tcb.sender.rtt.rto());
            self.active_at.plus_nanos(pto(tcb)).min(timeout_at)
        })
    }

    #[inline]
    pub(super) fn due_move(
        &mut self,
        now: Instant,
        tcb: &Tcb,
        options: &Options,
    ) -> Option<MoveReason> {
        let deadline = self.deadline(tcb);
        match options.congestion {
            Congestion::Bbr => Some(MoveReason::Bbr),
            _ if now < deadline => None,
            _ if tcb.seq.in_flight() == 0 => Some(MoveReason::Idle),
            _ => self.is_silence_a_loss(now, deadline, tcb).then_some(MoveReason::Loss),
        }
    }

    /// Whether an overdue ACK means a loss. After the lcore has been descheduled, a peer on the
    /// same machine may not even have seen the segments. So the ACK gets a grace period: one more
    /// turn, plus the time that the lcore lost.
    #[cold]
    fn is_silence_a_loss(&mut self, now: Instant, deadline: Instant, tcb: &Tcb) -> bool {
        let stall = now.nanos_since(deadline).saturating_sub(2 * TIMER_GRAIN);
        if self.graces > 0 && stall == 0 || self.graces == MAX_GRACES {
            return true;
        }
        self.graces += 1;
        self.grace_until = Some(now.plus_nanos(stall.min(pto(tcb)) + 1));
        false
    }
}

#[inline]
fn pto(tcb: &Tcb) -> u64 {
    tcb.sender.rtt.pto(tcb.seq.in_flight() <= tcb.sender.mss)
}
