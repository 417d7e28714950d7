//! A session's registration in an epoll set.

use libc::epoll_event;

pub(crate) const EDGE: u32 = libc::EPOLLET as u32;
pub(crate) const ONESHOT: u32 = libc::EPOLLONESHOT as u32;

#[derive(Clone, Copy)]
pub(crate) struct Watch {
    pub set: u32,
    pub interest: u32,
    pub data: u64,
    /// Whether an edge has been reported for the last data before the session's end, or for its
    /// early datagrams.
    pub has_reported_data: bool,
    /// Whether reporting has stopped, after a one-shot event or the session's end.
    pub is_disabled: bool,
}

impl Watch {
    pub(crate) fn new(set: u32, event: epoll_event) -> Self {
        let (interest, data) = (event.events, event.u64);
        Self { set, interest, data, has_reported_data: false, is_disabled: false }
    }

    /// Whether `EPOLLET` is set without `EPOLLONESHOT`.
    pub(crate) fn is_edge_triggered(&self) -> bool {
        self.interest & (EDGE | ONESHOT) == EDGE
    }
}
