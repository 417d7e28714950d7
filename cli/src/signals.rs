//! The signals that stop a command.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anyhow::Result;

pub(crate) const STOP_SIGNALS: [i32; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];

/// The first signal ends the run cleanly, and a second ends the process.
pub(crate) struct Signals {
    number: Arc<AtomicUsize>,
    is_caught: Arc<AtomicBool>,
}

impl Signals {
    pub(crate) fn catch() -> Result<Self> {
        let (number, is_caught) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
        for signal in STOP_SIGNALS {
            signal_hook::flag::register_conditional_default(signal, is_caught.clone())?;
            signal_hook::flag::register(signal, is_caught.clone())?;
            signal_hook::flag::register_usize(signal, number.clone(), signal as usize)?;
        }
        Ok(Self { number, is_caught })
    }

    /// The flag that the first signal sets.
    pub(crate) fn into_flag(self) -> Arc<AtomicBool> {
        self.is_caught
    }

    pub(crate) fn is_caught(&self) -> bool {
        self.number.load(Ordering::Relaxed) != 0
    }

    /// Dies of the signal, if there was one, so that a script that runs us stops too.
    pub(crate) fn reraise(&self) -> Result<()> {
        if self.is_caught() {
            std::io::stdout().flush()?;
            signal_hook::low_level::emulate_default_handler(
                self.number.load(Ordering::Relaxed) as i32
            )?;
        }
        Ok(())
    }
}
