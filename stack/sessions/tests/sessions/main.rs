//! The session server and the real client, on a host that talks to itself, in virtual time.

#[allow(dead_code, clippy::new_without_default)]
#[path = "../../../protocols/tests/protocols/harness/mod.rs"]
mod harness;
mod memory;
mod replies;
mod scheduling;
mod server;
mod short_calls;
mod storm;
