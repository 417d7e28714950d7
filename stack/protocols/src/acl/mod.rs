//! Access control lists. An [`Acl`] never changes once built, so lcores share it without a lock.
//! Each lcore counts hits in its own [`Filter`].

mod batch;
mod block;
mod classifier;
mod ethernet;
mod filter;
mod fragments;
mod icmp;
mod list;
mod print;
mod rule;
mod scope;
mod syntax;

pub use filter::Filter;
pub use list::{Acl, Loaded};
pub use print::RuleReport;
pub use scope::{Direction, Filters, Scope};
