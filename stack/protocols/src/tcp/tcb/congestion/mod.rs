//! Congestion control: the congestion window (`cwnd`) and the slow start threshold (`ssthresh`),
//! CUBIC, Reno and BBR, and pacing.
//!
//! It is part of the control block, not of an engine, because it also governs what smoltcp sends.

mod bbr;
mod cubic;
mod cwnd;
mod hystart;
mod pacer;
mod prr;
mod undo;

pub(super) use bbr::{Acknowledged, Bbr, Flight};
pub(super) use cwnd::{CongestionWindow, initial_window};
pub(super) use pacer::{Pace, Pacer};
pub(super) use prr::{Progress, Prr};
pub(super) use undo::Undo;
