//! How connections end when neither program ends them, and what is kept of them afterwards.

mod drain;
mod time_wait;
mod timeouts;

pub use drain::Phase;
pub use time_wait::{Record, TimeWait};
pub use timeouts::Timeouts;
