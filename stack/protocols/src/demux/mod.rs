//! Finding the lcore and the socket that a packet is for.

pub(crate) mod bindings;
pub mod handoff;
pub mod rss;
pub(crate) mod slab;
pub mod toeplitz;
