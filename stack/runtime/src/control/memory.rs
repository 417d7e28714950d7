//! The memory that a config asks for.

use fastsock_dpdk::{Error, memory};
use fastsock_protocols::limits::Limits;

use super::port_opener::pool_size;
use crate::config::StackConfig;

/// The least that a connection takes, in the daemon and in its program's shared memory.
const SESSION_BYTES: usize = 1 << 10;

impl StackConfig {
    /// What DPDK takes at the start, for packet buffers and its own tables.
    pub fn heap_bytes(&self) -> usize {
        memory::heap_for(pool_size(self, 1).bytes())
    }

    /// Sessions take their memory as they open, so a limit that the machine cannot honour would
    /// show only when the kernel kills the daemon. The default is no such promise.
    pub fn check_session_memory(&self) -> Result<(), Error> {
        let (sessions, available) = (self.limits.sessions, memory::available());
        if sessions == Limits::default().sessions || sessions * SESSION_BYTES <= available {
            return Ok(());
        }
        let needed = memory::mebibytes(sessions * SESSION_BYTES);
        Err(Error::new(
            format!(
                "{sessions} sessions need {needed} MiB even when idle, and {} MiB are available",
                available >> 20
            ),
            format!("set `limits.sessions` to less than {}", available / SESSION_BYTES),
        ))
    }
}
