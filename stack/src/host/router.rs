//! The part of a host that needs no sockets: its ACL, its forwarding and its neighbours.

use std::sync::Arc;

use super::Host;
use crate::acl::Filter;
use crate::net::{Io, Lesson};
use crate::routing::Fib;
use crate::summary::NeighborSummary;
use crate::time::Instant;
use crate::wire::Wire;

impl Host {
    /// The first half of [`Host::receive`]. Takes every frame out of `burst`: drops it, forwards
    /// it, or adds it to `own` for [`Host::deliver`].
    #[inline]
    pub fn admit<W: Wire>(
        &mut self,
        now: Instant,
        port: u16,
        burst: &mut Vec<W::Frame>,
        own: &mut Vec<W::Frame>,
        wire: &mut W,
    ) {
        let net = &mut self.net;
        if let Some(filter) = &mut self.filter {
            filter.apply(burst, &net.routes, &mut net.counters);
        }
        if net.ports[usize::from(port)].forwarding {
            self.forwarder.forward(&mut Io { now, net, wire }, port, burst, own);
        } else {
            own.append(burst);
        }
    }

    /// Returns the old one, for a thread that has the time to free it.
    pub fn set_fib(&mut self, fib: Arc<Fib>) -> Arc<Fib> {
        self.forwarder.routes_changed();
        std::mem::replace(&mut self.net.routes.fib, fib)
    }

    /// Returns the old one, likewise.
    pub fn set_filter(&mut self, filter: Option<Filter>) -> Option<Filter> {
        std::mem::replace(&mut self.filter, filter)
    }

    /// For each rule of the ACL.
    pub fn hits(&self) -> &[u64] {
        self.filter.as_ref().map_or(&[], Filter::hits)
    }

    /// For each port, how many of the packets that came in by it were passed on.
    pub fn forwarded(&self) -> &[u64] {
        &self.net.forwarded
    }

    pub fn neighbors(&self, now: Instant) -> impl Iterator<Item = NeighborSummary> {
        self.net.neighbors.summaries(now)
    }

    /// Hands over what other copies of this host should hear.
    #[inline]
    pub fn lessons(&mut self) -> impl Iterator<Item = Lesson> {
        self.net.neighbors.lessons.iter_mut().flat_map(|lessons| lessons.drain(..))
    }

    pub fn take_lesson(&mut self, now: Instant, lesson: Lesson, wire: &mut impl Wire) {
        Io { now, net: &mut self.net, wire }.take_lesson(lesson);
    }
}
