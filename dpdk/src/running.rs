//! What a started port, its queues and its monitor share.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering};

use dpdk_sys as sys;
use fastsock_protocols::boundary::device::PortOffloads;
use parking_lot::Mutex;

use crate::drivers::{Peer, Quirks};
use crate::{disconnect, interrupt_thread};

/// The features that are enabled on a port.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    pub rx_checksum: bool,
    /// The transmit offloads that the driver has accepted.
    pub tx: PortOffloads,
    pub rss: bool,
    /// Some drivers accept interrupts and never raise one.
    pub interrupts: bool,
}

impl Features {
    /// The offloads' names. One that works for a single IP version has that version in its name.
    pub fn offloads(&self) -> Vec<&'static str> {
        let PortOffloads { ipv4, ipv6 } = self.tx;
        let name = |has, [both, only_ipv4, only_ipv6]: [&'static str; 3]| match has {
            (true, true) => Some(both),
            (true, false) => Some(only_ipv4),
            (false, true) => Some(only_ipv6),
            (false, false) => None,
        };
        let names = [
            self.rx_checksum.then_some("rx-checksum"),
            name(
                (ipv4.has_checksum(), ipv6.has_checksum()),
                ["tx-checksum", "tx-checksum-ipv4", "tx-checksum-ipv6"],
            ),
            name((ipv4.tcp_segmentation, ipv6.tcp_segmentation), ["tso", "tso-ipv4", "tso-ipv6"]),
            self.rss.then_some("rss"),
        ];
        names.into_iter().flatten().collect()
    }
}

/// A started port, which is stopped and closed when this is dropped.
#[derive(Debug)]
pub(crate) struct RunningPort {
    pub(crate) id: u16,
    pub(crate) quirks: Quirks,
    /// Rises at the start and at the end of each reset, so it is odd while the queues are gone.
    epoch: AtomicU64,
    /// Held while an interrupt is enabled or disabled, if the queues share a mask.
    pub(crate) interrupt_mask: Mutex<()>,
    /// The flow control mode to put back, since a card that the kernel shares would keep ours.
    pub(crate) old_flow_control: Option<i32>,
}

impl RunningPort {
    pub(crate) fn new(id: u16, quirks: Quirks, old_flow_control: Option<i32>) -> Self {
        let (epoch, interrupt_mask) = Default::default();
        Self { id, quirks, epoch, interrupt_mask, old_flow_control }
    }

    /// An lcore may use the queues only after this has returned false, within the same
    /// [`disconnect::Caller::call`].
    #[inline(always)]
    pub(crate) fn is_resetting(&self) -> bool {
        self.epoch.load(Ordering::Acquire) % 2 == 1
    }

    /// The number of resets that have begun.
    pub(crate) fn resets(&self) -> u64 {
        self.epoch.load(Ordering::Acquire).div_ceil(2)
    }

    /// Returns once no lcore is in the driver. None enters it again until [`Self::end_reset`].
    pub(crate) fn begin_reset(&self) {
        self.epoch.fetch_add(1, Ordering::Release);
        disconnect::await_callers();
    }

    pub(crate) fn end_reset(&self) {
        self.epoch.fetch_add(1, Ordering::Release);
    }
}

impl Drop for RunningPort {
    fn drop(&mut self) {
        let (id, old_flow_control) = (self.id, self.old_flow_control);
        // SAFETY: every queue holds a reference to this, so none is left to use the port.
        let close = move || unsafe {
            if let Some(mode) = old_flow_control {
                sys::fs_port_swap_flow_control(id, mode);
            }
            sys::rte_eth_dev_stop(id);
            sys::rte_eth_dev_close(id);
        };
        // memif frees the same resources on the interrupt thread when its peer leaves, so closing
        // on another thread would race with that.
        if self.quirks.peer == Peer::Memif { interrupt_thread::run(close) } else { close() }
    }
}
