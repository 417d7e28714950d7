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

pub use bbr::{Acknowledged, Bbr, Flight};
pub use cwnd::{CongestionWindow, initial_window};
pub use pacer::{Pace, Pacer};
pub use prr::{Progress, Prr};
pub use undo::Undo;
