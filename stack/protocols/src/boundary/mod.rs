//! The two traits between a host and the world: ports below it, and sessions above it.

pub mod device;
mod heads;
pub mod sessions;
