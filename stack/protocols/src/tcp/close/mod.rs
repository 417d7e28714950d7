//! The end of a connection: timeouts and keepalive, TIME-WAIT, and draining when the host stops.

mod drain;
mod time_wait;
mod timeouts;

pub(crate) use drain::Phase;
pub(super) use time_wait::{TimeWait, TimeWaitRecord};
pub(super) use timeouts::Timeouts;
