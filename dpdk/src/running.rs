//! What a started port and its queues share.

#![allow(unsafe_code)]

use dpdk_sys as sys;

use crate::interrupt_thread;

/// What a port has turned on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    pub rx_checksum: bool,
    pub tx_checksum: bool,
    pub tso: bool,
    pub rss: bool,
    /// Some drivers accept interrupts and never raise one.
    pub interrupts: bool,
}

/// A port that is running.
#[derive(Debug)]
pub(crate) struct Running {
    pub(crate) id: u16,
    pub(crate) is_memif: bool,
}

impl Drop for Running {
    fn drop(&mut self) {
        let id = self.id;
        // SAFETY: every queue holds a reference to this, so none is left to use the port.
        let close = move || unsafe {
            sys::rte_eth_dev_stop(id);
            sys::rte_eth_dev_close(id);
        };
        // memif frees the same things when its peer leaves, which may be at this very moment.
        if self.is_memif { interrupt_thread::run(close) } else { close() }
    }
}
