//! What a session remembers of the epoll set that it is in.

use libc::epoll_event;

pub(crate) const EDGE: u32 = libc::EPOLLET as u32;
pub(crate) const ONESHOT: u32 = libc::EPOLLONESHOT as u32;

/// A session's place in a set.
#[derive(Clone, Copy)]
pub struct Watch {
    pub set: u32,
    pub interest: u32,
    pub data: u64,
    /// An edge has been reported for the last of the data, or for the early datagrams.
    pub has_told_data: bool,
    pub is_silent: bool,
}

impl Watch {
    pub fn new(set: u32, event: epoll_event) -> Self {
        let (interest, data) = (event.events, event.u64);
        Self { set, interest, data, has_told_data: false, is_silent: false }
    }

    /// Whether the program hears of a state only once.
    pub fn is_edge_triggered(&self) -> bool {
        self.interest & (EDGE | ONESHOT) == EDGE
    }
}
