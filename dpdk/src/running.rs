//! What a started port and its queues share.

#![allow(unsafe_code)]

use dpdk_sys as sys;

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

/// The id of a port that is running.
#[derive(Debug)]
pub(crate) struct Running(pub(crate) u16);

impl Drop for Running {
    fn drop(&mut self) {
        // SAFETY: every queue holds a reference to this, so none is left to use the port.
        unsafe {
            sys::rte_eth_dev_stop(self.0);
            sys::rte_eth_dev_close(self.0);
        }
    }
}
