//! Measuring: a traffic generator, rate searches, comparisons, and reports of them all.

pub mod compare;
pub mod machine;
pub mod report;
pub mod result;
