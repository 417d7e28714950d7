//! A host's routes. One thread keeps the [`RouteTable`], and each change makes a new [`Fib`],
//! which never changes and so is read by every lcore without a lock.

mod commands;
#[cfg(feature = "dpdk")]
mod configured;
mod fib;
mod syntax;
mod table;
mod target;
mod targets;

pub use commands::{Changed, Observer, RouteReport};
#[cfg(feature = "dpdk")]
pub use configured::{RouteSet, RouteSetBuilder};
pub use fib::Fib;
pub(crate) use fib::TargetId;
pub use table::RouteTable;
pub use target::MOST_GATEWAYS;
pub(crate) use target::{Gateway, Target};
