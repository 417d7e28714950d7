//! A port's link state and drop counts, as last read from its driver.
//!
//! Reading them can take a firmware command or a message to another driver, and DPDK forbids two
//! such calls on one port at a time. So control threads read them, in turn, and lcores see only the
//! published values.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use dpdk_sys as sys;
use parking_lot::{Mutex, MutexGuard};

use crate::drivers::MissedCount;
use crate::kernel_drops::KernelDrops;
use crate::link::{Link, State};
use crate::running::RunningPort;

/// Packets that the device or its driver lost.
#[derive(Clone, Copy, Debug, Default)]
pub struct PortDrops {
    pub rx_missed: u64,
    pub rx_no_buffer: u64,
    pub rx_errors: u64,
    pub tx_errors: u64,
}

impl PortDrops {
    fn combine(self, other: Self, each: fn(u64, u64) -> u64) -> Self {
        Self {
            rx_missed: each(self.rx_missed, other.rx_missed),
            rx_no_buffer: each(self.rx_no_buffer, other.rx_no_buffer),
            rx_errors: each(self.rx_errors, other.rx_errors),
            tx_errors: each(self.tx_errors, other.tx_errors),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Status {
    pub(crate) port: Arc<RunningPort>,
    link: Link,
    kernel_drops: KernelDrops,
    /// Held during each control call into the driver. It holds the driver's last counts.
    driver: Mutex<PortDrops>,
    is_up: AtomicBool,
    /// In Mbit/s, or 0 if it is not known.
    speed: AtomicU32,
    /// The totals since the start, which go on rising when a reset clears the driver's counts.
    drops: Mutex<PortDrops>,
}

impl Status {
    pub(crate) fn new(port: Arc<RunningPort>, link: Link, kernel_drops: KernelDrops) -> Self {
        let (driver, is_up, speed, drops) = Default::default();
        let status = Self { port, link, kernel_drops, driver, is_up, speed, drops };
        status.read_link();
        status
    }

    pub(crate) fn is_up(&self) -> bool {
        self.is_up.load(Ordering::Relaxed) && !self.port.is_resetting()
    }

    pub(crate) fn megabits(&self) -> u32 {
        self.speed.load(Ordering::Relaxed)
    }

    pub(crate) fn drops(&self) -> PortDrops {
        *self.drops.lock()
    }

    /// Takes the turn to make control calls. Returns `None` during a reset, which may take seconds.
    pub(crate) fn lock_driver(&self) -> Option<MutexGuard<'_, PortDrops>> {
        let guard = (!self.port.is_resetting()).then(|| self.driver.lock());
        guard.filter(|_| !self.port.is_resetting())
    }

    /// Returns once the caller is the only thread that may call the driver.
    pub(crate) fn begin_reset(&self) {
        self.port.begin_reset();
        drop(self.driver.lock());
    }

    pub(crate) fn end_reset(&self) {
        *self.driver.lock() = self.drivers_counts().unwrap_or_default();
        self.is_up.store(false, Ordering::Relaxed);
        self.port.end_reset();
    }

    pub(crate) fn read_link(&self) -> State {
        let Some(_driver) = self.lock_driver() else { return State::Down };
        let state = self.link.state();
        // SAFETY: the port is running.
        self.speed.store(unsafe { sys::fs_port_speed(self.port.id) }, Ordering::Relaxed);
        self.is_up.store(state == State::Up, Ordering::Relaxed);
        state
    }

    pub(crate) fn read_drops(&self) -> PortDrops {
        if let Some(mut last) = self.lock_driver()
            && let Some(counts) = self.drivers_counts()
        {
            let rise = counts.combine(std::mem::replace(&mut last, counts), u64::saturating_sub);
            let mut totals = self.drops.lock();
            *totals = totals.combine(rise, u64::saturating_add);
        }
        self.drops()
    }

    fn drivers_counts(&self) -> Option<PortDrops> {
        let (id, mut stats) = (self.port.id, sys::rte_eth_stats::default());
        // SAFETY: the port is running, and `stats` is ours to fill.
        if unsafe { sys::rte_eth_stats_get(id, &mut stats) } != 0 {
            return None;
        }
        let of_queues = match self.port.quirks.missed {
            // SAFETY: the port is running, and the name is a C string.
            MissedCount::PerQueue(name) => unsafe { sys::fs_port_xstat(id, name.as_ptr()) },
            _ => 0,
        };
        Some(PortDrops {
            rx_missed: stats.imissed + of_queues + self.kernel_drops.count(),
            rx_no_buffer: stats.rx_nombuf,
            rx_errors: stats.ierrors,
            tx_errors: stats.oerrors,
        })
    }
}
