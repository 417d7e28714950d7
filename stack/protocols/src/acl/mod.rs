//! Access control lists. One never changes once built, so lcores read it without a lock, and each
//! counts its own hits.

mod batch;
mod block;
mod classifier;
mod ethernet;
mod filter;
mod fragments;
mod list;
mod print;
mod rule;
mod scope;
mod syntax;

pub use filter::Filter;
pub use list::{Acl, Loaded};
pub use print::RuleReport;
pub use scope::{Direction, Filters, Scope};
