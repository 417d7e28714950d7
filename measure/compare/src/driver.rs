//! The interface to the `fastsock` command.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde_json::Value;

/// What a comparison needs from the program that runs it.
pub struct Driver {
    /// The folder of the `fastsock` that runs configs.
    pub own_build: PathBuf,
    /// Asks the daemon in a runtime folder for a topic of `fastsock show`.
    pub ask: fn(&Path, &str) -> Option<Value>,
    /// Shows a line of progress.
    pub tell: fn(&str),
    /// Set when the user interrupts.
    pub stop: Arc<AtomicBool>,
}
