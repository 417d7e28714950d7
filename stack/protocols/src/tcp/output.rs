//! Turns a burst of bytes into TCP frames. The port segments them (TSO) and computes their
//! checksums if it can. Otherwise both are done here, in software (GSO).

use std::cell::RefCell;

use fastsock_session::Interface;

use super::io::{Output, Payload};
use super::segment::{CHECKSUM_AT, ECN_CE, FIN, FLAGS_AT, Header, PSH, SEQ_AT, Seq};
use crate::boundary::device::{Device, Frame};
use crate::counters::Counter;
use crate::net::flow::FlowKey;
use crate::net::output::{
    Egress, Emit, IpHeader, IpHeaderFields, build_with, ipv4_header_sum, set_length,
};
use crate::net::routes::{Path, Routes};
use crate::net::{ETHERNET_HEADER, Io, ip};
use crate::util::checksum::Sum;

const IPV4_CHECKSUM_AT: usize = ETHERNET_HEADER + 10;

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
}

impl Flow {
    pub(super) fn new(key: FlowKey, path: Path, routes: &Routes, bound_to: Interface) -> Self {
        let keeps_interface = !bound_to.is_any();
        Self { key, path, generation: routes.generation, is_routed: true, keeps_interface }
    }

    /// Looks the path up again if the routes have changed. Returns whether they have.
    #[inline]
    pub(super) fn follow_routes(&mut self, routes: &Routes) -> bool {
        let has_changed = self.generation != routes.generation;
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
    fn has_room(&mut self) -> bool {
        self.io.has_room(&self.flow.path)
    }

    fn send(&mut self, header: &Header, payload: impl Payload, mss: usize) {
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

struct TxBurst<'a, P> {
    key: &'a FlowKey,
    marks: IpHeaderFields,
    header: &'a Header,
    payload: RefCell<P>,
    mss: usize,
}

impl<P: Payload> Emit for TxBurst<'_, P> {
    fn emit<D: Device>(&self, device: &mut D, egress: &Egress) -> Option<()> {
        let FlowKey { local_address: source, remote_address: destination, .. } = *self.key;
        let ip = IpHeader { source, destination, protocol: ip::TCP, marks: self.marks };
        // The headers are written and summed once, without the fields that differ by frame.
        let mut headers = [0; _];
        let tcp_at = ip.write(&mut headers, egress);
        let common = Header { seq: Seq(0), flags: 0, ..*self.header };
        let tcp_len =
            common.write(&mut headers[tcp_at..], self.key.local_port, self.key.remote_port);
        let ipv4 = source.is_ipv4().then(|| ipv4_header_sum(&headers));
        let headers = &headers[..tcp_at + tcp_len];
        let (pseudo_header, common_sum) = (ip.pseudo_header(), Sum::of(&headers[tcp_at..]));

        let (offloads, payload) = (egress.offloads, &mut *self.payload.borrow_mut());
        let uses_tso = payload.len() > self.mss && offloads.can_segment(self.mss);
        let frame_payload = if uses_tso { payload.len() } else { self.mss };
        let mut done = 0;
        loop {
            let (seq, body) = (self.header.seq + done, frame_payload.min(payload.len() - done));
            let is_last = done + body == payload.len();
            let flags = self.header.flags & if is_last { !0 } else { !(PSH | FIN) };
            let copy = |at, into: &mut [u8]| payload.copy(done + at, into);
            let (mut frame, body_sum) = build_with(device, egress.port, headers, body, copy)?;
            let (head, length) = (frame.head_mut(), tcp_len + body);
            set_length(head, length, ipv4);
            let with_length = pseudo_header + Sum::field(length as u32);
            let checksum = if uses_tso {
                if ipv4.is_some() {
                    head[IPV4_CHECKSUM_AT..IPV4_CHECKSUM_AT + 2].fill(0);
                }
                pseudo_header.partial()
            } else if offloads.tcp_checksum {
                with_length.partial()
            } else {
                let own = Sum::field(seq.0) + Sum::field(flags.into());
                (with_length + common_sum + own + body_sum).checksum()
            };
            let tcp = &mut head[tcp_at..tcp_at + CHECKSUM_AT + 2];
            tcp[SEQ_AT..SEQ_AT + 4].copy_from_slice(&seq.0.to_be_bytes());
            tcp[FLAGS_AT] = flags;
            tcp[CHECKSUM_AT..].copy_from_slice(&checksum);
            if offloads.tcp_checksum {
                frame.request(ip.offload(tcp_len, uses_tso.then_some(self.mss as u16)));
            }
            device.send(egress.port, frame);
            if is_last {
                return Some(());
            }
            done += body;
        }
    }
}
