//! The traffic generator behind `fastsock gen` and `fastsock ndr`. `docs/measuring.md` describes
//! the commands.
//!
//! [`traffic`] builds the frames. [`trials`] sends them at a set rate and counts what comes back.
//! [`ndr`] runs trials in a search for the no-drop rate. [`results`] has the result of `gen`, and
//! what the two commands' results share.

mod link;
pub mod ndr;
pub mod results;
pub mod time;
pub mod traffic;
pub mod trials;
