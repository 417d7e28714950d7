//! An epoll instance inside another, as far as its sessions go. The kernel reports its other members.

use std::sync::{Arc, Weak};

use fastsock_session::client::{Edge, Registration};

use crate::fd::epoll::{Epoll, READABLE};

#[derive(Clone)]
pub(super) struct Nested {
    pub registration: Registration,
    pub epoll: Weak<Epoll>,
    /// With `EPOLLET`, the events that the instance had when it was last reported, sorted.
    pub reported: Arc<[Edge]>,
}

impl Nested {
    /// If the instance is to be reported, returns what this member becomes once it has been.
    pub(super) fn poll(&self) -> Option<Self> {
        let inner = self.epoll.upgrade().filter(|_| self.registration.interest & READABLE != 0)?;
        if self.registration.interest & libc::EPOLLET as u32 == 0 {
            return inner.has_session_events().then(|| self.clone());
        }
        let mut edges = inner.session_edges();
        edges.sort_unstable();
        let is_new = |edge| self.reported.binary_search(edge).is_err();
        edges.iter().any(is_new).then(|| Self { reported: edges.as_slice().into(), ..self.clone() })
    }
}
