//! A host's routes. One thread owns the [`RouteTable`], and each change builds a new [`Fib`]. A FIB
//! never changes, so every lcore reads it without a lock.

pub mod addresses;
mod commands;
mod configured;
mod fib;
mod learnt;
mod prefix_list;
mod published;
mod reconfigure;
mod rib;
mod syntax;
mod table;
mod target;
mod target_table;

pub use commands::{Changed, Observer, RouteReport, Source};
pub use configured::{RouteSet, RouteSetBuilder};
pub use fib::Fib;
pub(crate) use fib::TargetId;
pub use reconfigure::RouteChanges;
pub use table::RouteTable;
pub use target::{Gateway, MAX_GATEWAYS, Target};
