//! Measuring: a traffic generator, rate searches, comparisons, and reports of them all.

pub mod compare;
pub mod figures;
pub mod files;
pub mod generator;
pub mod kinds;
mod link;
pub mod machine;
pub mod ndr;
pub mod overview;
mod quoting;
pub mod report;
pub mod result;
pub mod run;
mod search;
pub mod setup;
mod time;
pub mod traffic;
