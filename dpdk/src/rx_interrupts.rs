//! Receive interrupts, which let an lcore sleep until a packet arrives.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::Arc;

use dpdk_sys as sys;
use rustix::event::epoll;

use crate::Queue;
use crate::disconnect::Caller;
use crate::running::RunningPort;

/// An fd that becomes readable when a watched queue receives. Some drivers never raise the
/// interrupt that they accepted, so every wait on it needs a timeout.
#[derive(Debug)]
pub struct RxInterrupts {
    /// Must be dropped before `epoll`, because closing a port removes its queues from the epoll
    /// set.
    queues: Vec<Watched>,
    epoll: OwnedFd,
    /// Needed because vhost enables and disables interrupts by writing to its peer's memory, and
    /// because a card may be reset.
    caller: Caller,
}

#[derive(Debug)]
struct Watched {
    port: Arc<RunningPort>,
    index: u16,
    /// The port's number of resets when the queue was added to the epoll set. A reset removes it.
    resets: u64,
}

impl Watched {
    fn add_to(&self, epoll: &OwnedFd) -> bool {
        let (epoll, add) = (epoll.as_raw_fd(), sys::RTE_INTR_EVENT_ADD as i32);
        // SAFETY: the port is running, and was configured for interrupts.
        unsafe {
            sys::rte_eth_dev_rx_intr_ctl_q(self.port.id, self.index, epoll, add, null_mut()) == 0
        }
    }

    fn switch(&self, call: unsafe extern "C" fn(u16, u16) -> i32) {
        let port = &self.port;
        let _mask = port.quirks.shares_interrupt_mask.then(|| port.interrupt_mask.lock());
        // SAFETY: the port is running.
        unsafe { call(port.id, self.index) };
    }
}

impl RxInterrupts {
    pub fn new() -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        Ok(Self { queues: Vec::new(), epoll, caller: Caller::new() })
    }

    /// Adds a queue to the watched set. Returns false if the queue has no interrupt.
    pub fn watch(&mut self, queue: &Queue) -> bool {
        let (port, index) = (queue.running.clone(), queue.index);
        let mut watched = Watched { resets: port.resets(), port, index };
        let is_watched = queue.features.interrupts
            && self.caller.call(|| {
                // A port that is being reset is added by `arm`, afterwards.
                watched.resets = watched.resets.wrapping_sub(watched.port.is_resetting().into());
                watched.port.is_resetting() || watched.add_to(&self.epoll)
            });
        if is_watched {
            self.queues.push(watched);
        }
        is_watched
    }

    /// Clears pending interrupts and enables new ones. A packet that arrived before this call
    /// raises none, so poll the queues again before sleeping.
    pub fn arm(&mut self) {
        if self.queues.is_empty() {
            return;
        }
        let mut events = [sys::rte_epoll_event::default(); 32];
        // SAFETY: `events` has that many slots, and the ports behind them are kept running.
        unsafe { sys::rte_epoll_wait(self.epoll.as_raw_fd(), events.as_mut_ptr(), 32, 0) };
        for queue in &mut self.queues {
            self.caller.call(|| {
                let resets = queue.port.resets();
                if queue.port.is_resetting() {
                    return;
                }
                if std::mem::replace(&mut queue.resets, resets) != resets {
                    queue.add_to(&self.epoll);
                }
                // net_tap refuses this call, but raises interrupts anyway.
                queue.switch(sys::rte_eth_dev_rx_intr_enable);
            });
        }
    }

    pub fn disarm(&mut self) {
        for queue in self.queues.iter().filter(|it| !it.port.quirks.keeps_interrupts_enabled) {
            self.caller.call(|| {
                if !queue.port.is_resetting() {
                    queue.switch(sys::rte_eth_dev_rx_intr_disable);
                }
            });
        }
    }
}

impl AsFd for RxInterrupts {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
