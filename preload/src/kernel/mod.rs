//! Coexistence with the kernel's sockets: which sockets move there, and which exist on both sides.

pub(crate) mod early_server;
pub(crate) mod fallback;
pub(crate) mod half;
pub(crate) mod inherited;
pub(crate) mod notices;
pub(crate) mod own_address;
