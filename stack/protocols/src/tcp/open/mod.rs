//! From a SYN to a connection.

mod cookies;
mod handshake;
mod listen;

pub use cookies::Cookies;
pub use handshake::{Handshake, mss_for};
