//! What the generator sends: frames that it makes up, or those of a capture.

mod capture;
mod cycle;
mod field;
mod fingerprint;
mod frames;
mod index;
mod profile;
pub(crate) mod replay;
pub(crate) mod signature;
mod sizes;
#[cfg(test)]
pub(crate) mod tests;

pub use capture::Capture;
pub(crate) use capture::is_router_made;
pub(crate) use cycle::Cycle;
pub use field::{Fields, Range};
pub(crate) use frames::{Frames, Headers, Signer};
pub use profile::{Load, Profile};
pub use sizes::{ETHERNET_OVERHEAD, FCS, LARGEST_FRAME, PREAMBLE_AND_GAP, SMALLEST_FRAME};
