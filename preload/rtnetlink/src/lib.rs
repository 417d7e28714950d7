//! Adds the stack's links, addresses and routes to the kernel's rtnetlink(7) messages. It does no
//! I/O.
//!
//! Every request goes to the kernel unchanged, so the kernel validates it and makes the socket
//! readable. [`Pending`] remembers the requests that may concern the stack, and edits their answers.

mod answers;
mod changes;
mod describe;
mod request;
mod route_lookup;
pub mod wire;

pub use answers::{Pending, Stack};
pub use changes::{GROUPS, Notification, changes};
pub use describe::TX_QUEUE_LEN;
pub use request::{Request, RouteQuery};
