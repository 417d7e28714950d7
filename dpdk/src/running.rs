//! What a started port and its queues share.

#![allow(unsafe_code)]

use dpdk_sys as sys;

use crate::interrupt_thread;

/// The features that are enabled on a port.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    pub rx_checksum: bool,
    pub tx_checksum: bool,
    pub tso: bool,
    pub rss: bool,
    /// Some drivers accept interrupts and never raise one.
    pub interrupts: bool,
}

/// A started port, which is stopped and closed when this is dropped.
#[derive(Debug)]
pub(crate) struct RunningPort {
    pub(crate) id: u16,
    pub(crate) is_memif: bool,
}

impl Drop for RunningPort {
    fn drop(&mut self) {
        let id = self.id;
        // SAFETY: every queue holds a reference to this, so none is left to use the port.
        let close = move || unsafe {
            sys::rte_eth_dev_stop(id);
            sys::rte_eth_dev_close(id);
        };
        // memif frees the same resources on the interrupt thread when its peer leaves, so closing
        // on another thread would race with that.
        if self.is_memif { interrupt_thread::run(close) } else { close() }
    }
}
