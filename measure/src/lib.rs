//! Measuring: a traffic generator, rate searches, comparisons, and reports of them all.

pub mod compare;
pub mod figures;
pub mod generator;
pub mod machine;
pub mod ndr;
pub mod overview;
pub mod report;
pub mod result;
pub mod run;
mod search;
pub mod setup;
pub mod traffic;
