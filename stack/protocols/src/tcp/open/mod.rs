//! Opening a connection: listeners, the three-way handshake and SYN cookies.

mod cookies;
mod handshake;
mod listen;

pub(super) use cookies::Cookies;
pub(super) use handshake::{ClockOffsets, Handshake, mss_for};
