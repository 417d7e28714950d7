//! A port's link state and drop counts, as last read from its driver.
//!
//! Reading them can take a firmware command or a message to another driver, and DPDK forbids two
//! such calls on one port at a time. So control threads read them, in turn, and lcores see only the
//! published values.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use dpdk_sys as sys;
use parking_lot::Mutex;

use crate::PortDrops;
use crate::kernel_drops::KernelDrops;
use crate::link::{Link, State};

/// It must not be used after the port has closed.
#[derive(Debug)]
pub(crate) struct Status {
    pub(crate) port: u16,
    link: Link,
    kernel_drops: KernelDrops,
    /// Held during each call into the driver.
    driver: Mutex<()>,
    is_up: AtomicBool,
    /// In Mbit/s, or 0 if it is not known.
    speed: AtomicU32,
    drops: Mutex<PortDrops>,
}

impl Status {
    pub(crate) fn new(port: u16, link: Link, kernel_drops: KernelDrops) -> Self {
        let (driver, is_up, speed, drops) = Default::default();
        let status = Self { port, link, kernel_drops, driver, is_up, speed, drops };
        status.read_link();
        status
    }

    pub(crate) fn is_up(&self) -> bool {
        self.is_up.load(Ordering::Relaxed)
    }

    pub(crate) fn megabits(&self) -> u32 {
        self.speed.load(Ordering::Relaxed)
    }

    pub(crate) fn drops(&self) -> PortDrops {
        *self.drops.lock()
    }

    pub(crate) fn read_link(&self) -> State {
        let _driver = self.driver.lock();
        let state = self.link.state();
        self.is_up.store(state == State::Up, Ordering::Relaxed);
        // SAFETY: the port is running.
        self.speed.store(unsafe { sys::fs_port_speed(self.port) }, Ordering::Relaxed);
        state
    }

    pub(crate) fn read_drops(&self) -> PortDrops {
        let (_driver, mut stats) = (self.driver.lock(), sys::rte_eth_stats::default());
        // SAFETY: the port is running, and `stats` is ours to fill.
        unsafe { sys::rte_eth_stats_get(self.port, &mut stats) };
        let drops = PortDrops {
            rx_missed: stats.imissed + self.kernel_drops.count(),
            rx_no_buffer: stats.rx_nombuf,
            rx_errors: stats.ierrors,
            tx_errors: stats.oerrors,
        };
        *self.drops.lock() = drops;
        drops
    }
}
