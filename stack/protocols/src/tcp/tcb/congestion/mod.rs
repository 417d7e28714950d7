//! Congestion control. It is part of the control block because it also governs what smoltcp is
//! given to send.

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
