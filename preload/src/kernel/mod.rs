//! Coexistence with the kernel's sockets: which sockets move there, and which exist on both sides.

pub mod fallback;
pub mod half;
pub mod own_address;
