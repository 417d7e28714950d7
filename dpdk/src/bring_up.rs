//! Configuring and starting a port, at first and again after a reset.

#![allow(unsafe_code)]

use std::sync::Arc;

use dpdk_sys as sys;
use fastsock_protocols::demux::toeplitz::{self, Toeplitz};

use crate::drivers::{MissedCount, Quirks};
use crate::error::check;
use crate::{Descriptors, DeviceSpec, Error, Pool, log};

pub(crate) const STANDARD_MTU: u16 = 1500;
const ANY_NUMA_NODE: i32 = -1;
/// The period of the RSS redirection table that we set.
const TABLE_PERIOD: u16 = 128;

/// Everything that a port is told as it starts.
#[derive(Clone, Debug)]
pub(crate) struct BringUp {
    pub id: u16,
    /// `None` for a cable's end.
    pub device: Option<DeviceSpec>,
    pub quirks: Quirks,
    pub pool: Pool,
    pub settings: sys::fs_port_setup,
    pub descriptors: Descriptors,
}

impl BringUp {
    pub(crate) fn name(&self) -> &str {
        self.device.as_ref().map_or("a cable", DeviceSpec::name)
    }

    /// Starts the port, without interrupts if it refuses them.
    pub(crate) fn start(&mut self) -> Result<(), Error> {
        let started = self.start_as_set();
        if started.is_err() && self.settings.interrupts {
            self.settings.interrupts = false;
            return self.start_as_set().inspect_err(|_| self.settings.interrupts = true);
        }
        started
    }

    pub(crate) fn set_queues(&mut self, queues: u16) {
        self.settings.queues = queues;
        self.settings.rss &= queues > 1;
    }

    /// If the card refuses this many queues, a lower number that it accepts. A VF reports the most
    /// that any VF can have, and finds out what its PF grants only when it is configured.
    pub(crate) fn fewer_queues(&self) -> Option<u16> {
        let accepts = |queues: &u16| {
            let mut trial = self.clone();
            trial.set_queues(*queues);
            trial.settings.interrupts = false;
            trial.configure().is_ok()
        };
        let wanted = self.settings.queues;
        if self.quirks.is_software || wanted == 1 || accepts(&wanted) {
            return None;
        }
        (0..=(wanted - 1).ilog2()).rev().map(|power| 1 << power).find(accepts)
    }

    /// Spreads the hash over a started port's queues. Returns how the port then chooses a frame's
    /// queue, as far as it can be asked: a card may keep its own key or table.
    pub(crate) fn set_rss_table(&self) -> Option<Arc<Toeplitz>> {
        let (id, mut info) = (self.id, sys::fs_port_info::default());
        // SAFETY: the port exists, and `info` is ours to fill.
        if !self.settings.rss || unsafe { sys::fs_port_info(id, &mut info) } < 0 {
            return None;
        }
        let size = info.rss_table_size;
        let mut table: Vec<_> =
            (0..size).map(|n| n % TABLE_PERIOD % self.settings.queues).collect();
        let mut key = rss_key();
        // SAFETY: the port has started, and the table and the key have the sizes that are expected.
        let is_known = unsafe {
            sys::fs_port_get_rss_key(id, key.as_mut_ptr());
            sys::fs_port_set_rss_table(id, table.as_ptr(), size) == 0
                || sys::fs_port_get_rss_table(id, table.as_mut_ptr(), size) == 0
        };
        let hash = Toeplitz::new(key.first_chunk()?, &table).filter(|_| is_known);
        if hash.is_none() {
            tracing::info!(
                "{} keeps its own RSS table, so lcores may hand frames over",
                self.name()
            );
        }
        hash.map(Arc::new)
    }

    fn configure(&self) -> Result<(), Error> {
        /// Static, because the port keeps a pointer to the key.
        static KEY: [u8; sys::FS_RSS_KEY_ROOM as usize] = rss_key();
        log::clear_error();
        // SAFETY: the port is stopped, and has no queues in use.
        self.check(unsafe { sys::fs_port_configure(self.id, &self.settings, KEY.as_ptr()) })
    }

    pub(crate) fn start_as_set(&mut self) -> Result<(), Error> {
        self.configure()?;
        // Every request for a reset has now been answered. That includes the one that iavf raises
        // as it is configured with more queues, which would otherwise come again with each reset.
        // SAFETY: it only takes a flag.
        unsafe { sys::fs_port_take_reset(self.id) };
        self.set_mtu()?;
        let (id, Descriptors { mut rx, mut tx }) = (self.id, self.descriptors.rounded());
        // SAFETY: the port exists, and the sizes are ours to change.
        self.check(unsafe { sys::rte_eth_dev_adjust_nb_rx_tx_desc(id, &mut rx, &mut tx) })?;
        let drops_when_full =
            self.settings.queues > 1 && matches!(self.quirks.missed, MissedCount::PerQueue(_));
        let pool = self.pool.as_ptr();
        for queue in 0..self.settings.queues {
            // SAFETY: the port is stopped, and the pool is never freed.
            self.on_some_node(|node| unsafe {
                sys::fs_rx_queue_setup(id, queue, rx, node, pool, drops_when_full)
            })?;
            // SAFETY: the port is stopped, and a null configuration means the driver's default.
            self.on_some_node(|node| unsafe {
                sys::rte_eth_tx_queue_setup(id, queue, tx, node.cast_unsigned(), std::ptr::null())
            })?;
        }
        self.descriptors = Descriptors { rx, tx };
        // SAFETY: the port has its queues.
        self.check(unsafe { sys::rte_eth_dev_start(id) })
    }

    /// ENA, and mlx5 in some releases, do not apply the MTU that they are configured with.
    fn set_mtu(&self) -> Result<(), Error> {
        if self.quirks.is_software {
            return Ok(());
        }
        // SAFETY: the port is configured.
        let result = unsafe { sys::rte_eth_dev_set_mtu(self.id, self.settings.mtu) };
        if result < 0 && result != -libc::ENOTSUP && self.settings.mtu > STANDARD_MTU {
            let (name, mtu, reason) = (self.name(), self.settings.mtu, log::first_error(-result));
            return Err(Error::new(
                format!("{name} refuses an MTU of {mtu} ({reason})"),
                "lower `mtu`, or for a VF raise the MTU of its PF",
            ));
        }
        log::clear_error();
        Ok(())
    }

    /// Sets a ring up on the card's NUMA node, or on any if that one has no memory.
    fn on_some_node(&self, set_up: impl Fn(i32) -> i32) -> Result<(), Error> {
        // SAFETY: the port exists.
        let node = unsafe { sys::rte_eth_dev_socket_id(self.id) };
        match set_up(node) {
            result if result == -libc::ENOMEM && node != ANY_NUMA_NODE => {
                log::clear_error();
                self.check(set_up(ANY_NUMA_NODE))
            }
            result => self.check(result),
        }
    }

    fn check(&self, result: i32) -> Result<(), Error> {
        check_start(self.device.as_ref(), result)
    }
}

pub(crate) fn check_start(device: Option<&DeviceSpec>, result: i32) -> Result<(), Error> {
    match device {
        Some(device) if result < 0 => Err(device.explain(-result)),
        _ => check(result, || "cannot start a cable".to_owned()),
    }
}

/// Our key, repeated to the length of the longest that a card can ask for.
const fn rss_key() -> [u8; sys::FS_RSS_KEY_ROOM as usize] {
    let (mut key, mut at) = ([0; _], 0);
    while at < key.len() {
        key[at] = toeplitz::KEY[at % toeplitz::KEY.len()];
        at += 1;
    }
    key
}
