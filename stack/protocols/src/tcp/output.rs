//! A flow's path, and the sending of its segments along it.

use std::cell::RefCell;

use fastsock_session::Interface;

use super::gso::TxBurst;
use super::io::{Output, Payload};
use super::segment::{ECN_CE, Header};
use crate::boundary::device::Device;
use crate::counters::Counter;
use crate::net::Io;
use crate::net::flow::FlowKey;
use crate::net::output::IpHeaderFields;
use crate::net::routes::{Path, Routes};

#[derive(Clone, Copy, Debug)]
pub(super) struct Flow {
    pub key: FlowKey,
    pub path: Path,
    /// The generation of the routing table in which `path` was looked up.
    generation: u32,
    /// False while the peer has no route. `path` then keeps its last value, and nothing is sent.
    is_routed: bool,
    /// The socket is bound to the path's interface.
    keeps_interface: bool,
    /// The local address is this host's, and the remote one is another's.
    is_between_hosts: bool,
}

impl Flow {
    pub(super) fn new(key: FlowKey, path: Path, routes: &Routes, bound_to: Interface) -> Self {
        let keeps_interface = !bound_to.is_any();
        let (generation, is_between_hosts) = (routes.generation, path.port.is_some());
        Self { key, path, generation, is_routed: true, keeps_interface, is_between_hosts }
    }

    /// Whether the routes and addresses are as they were when the path was looked up.
    #[inline]
    pub(super) fn is_current(&self, routes: &Routes) -> bool {
        self.generation == routes.generation
    }

    /// Whether the flow's addresses are known to be valid on a packet that comes from a port.
    #[inline]
    pub(super) fn is_between_hosts(&self, routes: &Routes) -> bool {
        self.is_between_hosts && self.is_current(routes)
    }

    /// Looks the path up again if the routes have changed. Returns whether they have.
    #[inline]
    pub(super) fn follow_routes(&mut self, routes: &Routes) -> bool {
        let has_changed = !self.is_current(routes);
        if has_changed {
            self.look_up(routes);
        }
        has_changed
    }

    #[cold]
    fn look_up(&mut self, routes: &Routes) {
        let interface =
            if self.keeps_interface { Interface::of(self.path.port) } else { Interface::ANY };
        let path = routes.path_by(interface, self.key.local_address, self.key.remote_address);
        (self.generation, self.is_routed) = (routes.generation, path.is_ok());
        let FlowKey { local_address: local, remote_address: remote, .. } = self.key;
        self.is_between_hosts =
            routes.port_of(local).is_some() && !routes.is_local(remote) && !routes.is_group(remote);
        // Keep the old path, with any MTU that it has learnt, while the next hop is the same.
        if let Ok(path) = path
            && (path.port, path.next_hop) != (self.path.port, self.path.next_hop)
        {
            self.path = path;
        }
    }
}

/// Sends the segments of one flow.
pub(super) struct FlowOutput<'a, 'io, D> {
    pub io: &'a mut Io<'io, D>,
    pub flow: &'a Flow,
    pub marks: IpHeaderFields,
}

impl<D: Device> Output for FlowOutput<'_, '_, D> {
    #[inline(always)]
    fn has_room(&mut self) -> bool {
        self.io.has_room(&self.flow.path)
    }

    fn send(&mut self, header: &Header, payload: &mut impl Payload, mss: usize) {
        if !self.flow.is_routed {
            return self.io.count(Counter::NoRoute);
        }
        // As in Linux, TCP sets the ECN field, whatever the program has put in the traffic class.
        let traffic_class = self.marks.traffic_class & !ECN_CE | header.ecn;
        let (marks, payload) =
            (IpHeaderFields { traffic_class, ..self.marks }, RefCell::new(payload));
        let burst = TxBurst { key: &self.flow.key, marks, header, payload, mss };
        self.io.transmit(&self.flow.path, &burst);
    }

    fn count(&mut self, counter: Counter, amount: usize) {
        self.io.net.counters.add(counter, amount);
    }

    fn probe_next_hop(&mut self) {
        self.io.probe_next_hop(&self.flow.path);
    }
}

/// Answers a segment that belongs to no socket, and arrived on `port`.
pub(super) fn reply<D: Device>(io: &mut Io<D>, port: Option<u16>, key: &FlowKey, header: &Header) {
    match io.net.routes.path_from(port, key.local_address, key.remote_address) {
        Ok(path) => {
            let flow = &Flow::new(*key, path, &io.net.routes, Interface::ANY);
            FlowOutput { io, flow, marks: IpHeaderFields::default() }.send_bare(header);
        }
        Err(_) => io.count(Counter::NoRoute),
    }
}
