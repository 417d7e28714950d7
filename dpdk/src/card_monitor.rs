//! A card's control thread. It starts the card, reads its link, keeps its multicast filter, runs its
//! driver's watchdog, and brings it back after a reset.
//!
//! None of that can be done on DPDK's interrupt thread, because a VF's driver needs that thread to
//! receive its PF's answers.

#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use dpdk_sys as sys;
use fastsock_protocols::host_config::Mac;

use crate::bring_up::{BringUp, check_start};
use crate::filters::{self, Groups};
use crate::link::{LinkLog, POLL_INTERVAL};
use crate::status::Status;
use crate::{Error, eal, log};

/// Dropping it ends the thread.
#[derive(Debug)]
pub(crate) struct CardMonitor {
    is_stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl CardMonitor {
    /// Runs `start` on a new thread, which then looks after the card. A driver's watchdog belongs to
    /// the thread that started the port.
    pub(crate) fn spawn<T: Send + 'static>(
        start: impl FnOnce() -> Result<(T, Card), Error> + Send + 'static,
    ) -> Result<(T, Self), Error> {
        let (is_stopping, (reply, outcome)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let must_stop = is_stopping.clone();
        let body = move || match eal::register_thread().and_then(|guard| Ok((guard, start()?))) {
            Ok((_guard, (started, mut card))) => {
                _ = reply.send(Ok(started));
                while !must_stop.load(Ordering::Acquire) {
                    card.poll();
                    thread::park_timeout(POLL_INTERVAL);
                }
            }
            Err(error) => _ = reply.send(Err(error)),
        };
        let thread =
            thread::Builder::new().name("port-control".into()).spawn(body).map_err(|error| {
                Error::new(format!("cannot start a port's thread ({error})"), "raise `ulimit -u`")
            })?;
        let monitor = Self { is_stopping, thread: Some(thread) };
        Ok((outcome.recv().expect("the thread answers before it ends")?, monitor))
    }

    pub(crate) fn wake(&self) {
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }
}

impl Drop for CardMonitor {
    fn drop(&mut self) {
        self.is_stopping.store(true, Ordering::Release);
        self.wake();
        self.thread.take().map(JoinHandle::join);
    }
}

/// What the thread knows of its card.
pub(crate) struct Card {
    port: BringUp,
    status: Arc<Status>,
    mac: Mac,
    /// `None` if the card takes all multicast.
    groups: Option<Arc<Groups>>,
    /// The groups that are in the card's filter.
    listed: Vec<Mac>,
    /// How many the filter holds, once it has refused more. Finding that out again would drop
    /// groups for a moment.
    room: Option<usize>,
    has_warned_of_groups: bool,
    has_warned_of_failure: bool,
    link_log: LinkLog,
}

impl Card {
    pub(crate) fn new(
        port: BringUp,
        status: Arc<Status>,
        mac: Mac,
        groups: Option<Arc<Groups>>,
    ) -> Self {
        let (listed, room, has_warned_of_groups, has_warned_of_failure) = Default::default();
        let link_log = LinkLog::new(&status);
        Self {
            port,
            status,
            mac,
            groups,
            listed,
            room,
            has_warned_of_groups,
            has_warned_of_failure,
            link_log,
        }
    }

    fn poll(&mut self) {
        if self.port.quirks.has_watchdog
            && let Some(_driver) = self.status.lock_driver()
        {
            // SAFETY: this thread is registered with the EAL.
            unsafe { sys::rte_timer_manage() };
        }
        // SAFETY: it only takes a flag.
        if !self.status.port.is_resetting() && unsafe { sys::fs_port_take_reset(self.port.id) } {
            tracing::warn!("{} has asked for a reset", self.port.name());
            self.status.begin_reset();
            self.unwatch_interrupts();
            self.has_warned_of_failure = false;
        }
        if self.status.port.is_resetting() {
            self.recover();
        }
        self.update_groups();
        self.link_log.note(self.port.name(), self.status.read_link());
    }

    /// Takes the queues' interrupts out of the lcores' epoll sets. DPDK 22.11's iavf leaves them
    /// there once its PF has reset it, and DPDK then ignores the request to add the new ones.
    fn unwatch_interrupts(&self) {
        let (id, settings) = (self.port.id, self.port.settings);
        let (any_set, delete) = (-1, sys::RTE_INTR_EVENT_DEL as i32);
        for queue in (0..settings.queues).filter(|_| settings.interrupts) {
            // SAFETY: no other thread calls the driver, and DPDK knows which set has the queue.
            unsafe { sys::rte_eth_dev_rx_intr_ctl_q(id, queue, any_set, delete, null_mut()) };
        }
    }

    /// Makes one attempt. A VF's attempts fail for as long as its PF is down.
    fn recover(&mut self) {
        match self.restart() {
            Ok(()) => {
                self.port.set_rss_table();
                filters::set_mac(&self.port, Some(self.mac));
                (self.listed, self.room) = Default::default();
                self.status.end_reset();
                tracing::warn!("{} has been reset, and is running again", self.port.name());
            }
            Err(Error { cause, .. }) if !self.has_warned_of_failure => {
                tracing::warn!("after its reset, {cause}: fastsock keeps trying");
                self.has_warned_of_failure = true;
            }
            Err(_) => {}
        }
    }

    fn restart(&mut self) -> Result<(), Error> {
        let id = self.port.id;
        log::clear_error();
        // SAFETY: the port is open, and during a reset no other thread calls its driver.
        let result = unsafe {
            let result = sys::rte_eth_dev_reset(id);
            if result == -libc::ENOTSUP { sys::rte_eth_dev_stop(id) } else { result }
        };
        check_start(self.port.device.as_ref(), result)?;
        self.port.start_as_set()
    }

    fn update_groups(&mut self) {
        let Some(mut wanted) = self.groups.as_deref().map(Groups::list) else { return };
        wanted.truncate(self.room.unwrap_or(usize::MAX));
        if wanted == self.listed {
            return;
        }
        let Some(_driver) = self.status.lock_driver() else { return };
        let offered = wanted.len().min(self.port.quirks.max_groups.unwrap_or(usize::MAX));
        let taken = filters::set_groups(self.port.id, &wanted[..offered]);
        // If it took none, its PF may be busy, so the next poll tries again.
        if (1..wanted.len()).contains(&taken) {
            self.room = Some(taken);
        }
        if taken < wanted.len() && !std::mem::replace(&mut self.has_warned_of_groups, true) {
            tracing::warn!(
                "the filter of {} holds only {taken} multicast groups: for a VF to receive the \
                 rest, run `ip link set PF vf N trust on`",
                self.port.name()
            );
        }
        wanted.truncate(taken);
        self.listed = wanted;
    }
}
