//! Reporting when ports gain or lose their carrier.

use std::sync::Arc;

use crate::Port;
use crate::interrupt_thread::Periodic;
use crate::link::POLL_INTERVAL;

/// Watches some ports until it is dropped. It polls, since few drivers raise link interrupts.
pub struct CarrierWatch {
    _task: Periodic,
}

impl CarrierWatch {
    /// Calls `report` with each port's key and state now, and again whenever the state changes.
    pub fn start<K: Send + 'static>(
        ports: Vec<(K, Arc<Port>)>,
        report: impl Fn(&K, bool) + Send + 'static,
    ) -> Self {
        let mut states = vec![None; ports.len()];
        let mut check = move || {
            for ((key, port), last) in ports.iter().zip(&mut states) {
                let has_carrier = port.link_up();
                if last.replace(has_carrier) != Some(has_carrier) {
                    report(key, has_carrier);
                }
            }
            true
        };
        check();
        Self { _task: Periodic::start(POLL_INTERVAL, check) }
    }
}
