//! Living beside the kernel's sockets: which sockets go there, and which are on both sides.

pub mod fallback;
pub mod half;
pub mod interfaces;
pub mod own_address;
