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
    queues: Vec<(Arc<RunningPort>, u16)>,
    epoll: OwnedFd,
    /// Needed because vhost enables and disables interrupts by writing to its peer's memory.
    caller: Caller,
}

impl RxInterrupts {
    pub fn new() -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        Ok(Self { queues: Vec::new(), epoll, caller: Caller::new() })
    }

    /// Adds a queue to the watched set. Returns false if the queue has no interrupt.
    pub fn watch(&mut self, queue: &Queue) -> bool {
        let (epoll, add) = (self.epoll.as_raw_fd(), sys::RTE_INTR_EVENT_ADD as i32);
        let watched = queue.features.interrupts
            // SAFETY: the port is running, and was configured for interrupts.
            && unsafe { sys::rte_eth_dev_rx_intr_ctl_q(queue.port, queue.index, epoll, add, null_mut()) } == 0;
        if watched {
            self.queues.push((queue.running.clone(), queue.index));
        }
        watched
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
        for (port, queue) in &self.queues {
            // SAFETY: the port is running. net_tap refuses this call, but raises interrupts anyway.
            self.caller.call(|| unsafe { sys::rte_eth_dev_rx_intr_enable(port.id, *queue) });
        }
    }

    pub fn disarm(&mut self) {
        for (port, queue) in &self.queues {
            // SAFETY: the port is running.
            self.caller.call(|| unsafe { sys::rte_eth_dev_rx_intr_disable(port.id, *queue) });
        }
    }
}

impl AsFd for RxInterrupts {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
