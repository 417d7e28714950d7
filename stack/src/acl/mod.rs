//! A host's access control list. It never changes once built, so lcores read it without a lock,
//! and each counts its own hits.

mod batch;
mod block;
mod classifier;
mod filter;
mod list;
mod rule;
mod syntax;

pub use filter::Filter;
pub use list::Acl;
pub use rule::RuleReport;
