//! A host's routes. One thread keeps the [`RouteTable`], and each change makes a new [`Fib`],
//! which never changes and so is read by every lcore without a lock.

pub mod addresses;
mod commands;
mod configured;
mod fib;
mod syntax;
mod table;
mod target;
mod targets;

pub use commands::{Changed, Observer, RouteReport};
pub use configured::{RouteSet, RouteSetBuilder};
pub use fib::Fib;
pub(crate) use fib::TargetId;
pub use table::RouteTable;
pub use target::MOST_GATEWAYS;
pub(crate) use target::{Gateway, Target};
