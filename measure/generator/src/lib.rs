//! The traffic generator, the search for the no-drop rate, and their results.

pub mod figures;
mod link;
pub mod ndr;
pub mod overview;
pub mod run;
mod search;
pub mod setup;
pub mod time;
pub mod traffic;
pub mod trials;
