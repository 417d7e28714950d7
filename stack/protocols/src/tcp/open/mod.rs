//! Opening a connection: listeners, the three-way handshake and SYN cookies.

mod cookies;
mod handshake;
mod listen;

pub use cookies::Cookies;
pub use handshake::{Handshake, mss_for};
