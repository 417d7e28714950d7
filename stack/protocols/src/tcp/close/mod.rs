//! The end of a connection: timeouts and keepalive, TIME-WAIT, and draining when the host stops.

mod drain;
mod time_wait;
mod timeouts;

pub use drain::Phase;
pub use time_wait::{TimeWait, TimeWaitRecord};
pub use timeouts::Timeouts;
