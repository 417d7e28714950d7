//! The `netlink` target. Its input is a datagram of requests, and each of its tails is also an answer.

use fastsock_rtnetlink::wire::{AddressHeader, ERROR, LinkHeader, Message, RouteHeader};
use fastsock_rtnetlink::{Pending, Request, RouteQuery, Stack};
use fastsock_session::network::{FIRST_PORT_INDEX, Network, Port, Route};

struct OnePort(Network);

impl Stack for OnePort {
    fn network(&mut self) -> &Network {
        &self.0
    }

    fn route(&mut self, _: &RouteQuery) -> Option<Vec<Route>> {
        Some(Vec::new())
    }

    fn note_refused_change(&mut self, _: &Port) {}

    fn note_flush(&mut self) {}
}

pub fn netlink(input: &[u8]) {
    let name = Port::padded_name("eth0").unwrap();
    let port = Port { name, mac: [2; 6], number: 0, mtu: 1500, is_up: true, has_carrier: true };
    let mut stack = OnePort(Network { ports: vec![port], ..Network::default() });
    for is_strict in [false, true] {
        let mut pending = Pending::default();
        pending.add(&Request::all_in(input, is_strict));
        for start in (0..input.len()).step_by(4) {
            pending.edit(&input[start..], &mut stack);
        }
    }
}

/// Each is a request, and the kernel's refusal of it.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let address = AddressHeader { index: FIRST_PORT_INDEX, ..Default::default() };
    let route = RouteHeader { family: libc::AF_INET as u8, ..Default::default() };
    let requests = [
        Message::new(libc::RTM_GETLINK, &LinkHeader::default()).with(libc::IFLA_IFNAME, b"eth0\0"),
        Message::new(libc::RTM_GETADDR, &address),
        Message::new(libc::RTM_DELADDR, &address),
        Message::new(libc::RTM_GETROUTE, &route).with(libc::RTA_DST, &[198u8, 18, 0, 2]),
    ];
    let exchange = |mut request: Message, flags| {
        request.header.flags = (libc::NLM_F_REQUEST | flags) as u16;
        let mut bytes = Vec::new();
        request.append_to(&mut bytes);
        let refusal = [&(-libc::ENODEV).to_ne_bytes()[..], &bytes].concat();
        Message::new(ERROR, &refusal[..]).append_to(&mut bytes);
        bytes
    };
    let flags = [0, libc::NLM_F_ACK, libc::NLM_F_DUMP];
    requests.iter().flat_map(|it| flags.map(|flags| exchange(it.clone(), flags))).collect()
}
