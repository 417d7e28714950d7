//! Descriptors: which stand for sessions, what the kernel has behind them, and passing them on.

pub mod backing;
pub mod handover;
pub mod lookup;
pub mod placeholder;
pub mod table;
