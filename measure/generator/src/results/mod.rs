//! The result of `fastsock gen`, and the parts of results and reports that `ndr` shares with it.

pub mod figures;
pub mod run;
pub mod setup;
