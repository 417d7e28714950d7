//! The parsers on arbitrary input, and the editing of answers against simple models.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr};

use fastsock_rtnetlink::wire::{
    self, AddressHeader, Attributes, DONE, ERROR, Header, MULTI, Message,
};
use fastsock_rtnetlink::{Pending, Request, RouteQuery, Stack, changes};
use fastsock_session::network::{Address, FIRST_PORT_INDEX, Network, Port, Route};
use proptest::collection::{btree_map, hash_set, vec};
use proptest::prelude::*;
use zerocopy::IntoBytes;

const PORTS: u16 = 3;

struct Fixed(Network);

impl Stack for Fixed {
    fn network(&mut self) -> &Network {
        &self.0
    }

    fn route(&mut self, _: &RouteQuery) -> Option<Vec<Route>> {
        Some(Vec::new())
    }

    fn note_refused_change(&mut self, _: &Port) {}

    fn note_flush(&mut self) {}
}

fn network() -> impl Strategy<Value = Network> {
    let port = |number| Port {
        name: Port::padded_name(&format!("eth{number}")).unwrap(),
        mac: [2; 6],
        number,
        mtu: 1500,
        is_up: true,
        has_carrier: true,
    };
    let address = |(port, host)| Address {
        ip: IpAddr::V4(Ipv4Addr::new(198, 18, 0, host)).into(),
        length: 24,
        port,
    };
    hash_set((0..PORTS, 1..6u8), 0..8).prop_map(move |own| Network {
        ports: (0..PORTS).map(port).collect(),
        addresses: own.into_iter().map(address).collect(),
        routes: Vec::new(),
    })
}

fn datagram(messages: &[Message]) -> Vec<u8> {
    let mut bytes = Vec::new();
    messages.iter().for_each(|message| message.append_to(&mut bytes));
    bytes
}

/// Messages of the types that are parsed, with bytes that are often a valid length or type.
fn plausible_message() -> impl Strategy<Value = Message> {
    let byte = prop_oneof![4 => Just(0), 4 => 0..12u8, 1 => any::<u8>()];
    let flags = prop::sample::select(vec![0, 1, 2, 5, 0x301]);
    (prop_oneof![2..4u16, 16..27u16], flags, vec(byte, 0..48)).prop_map(|(kind, flags, payload)| {
        Message { header: Header { kind, flags, ..Header::default() }, payload }
    })
}

fn index_and_address(message: &Message) -> (u32, Vec<u8>) {
    let (fixed, attributes) = Attributes::after::<AddressHeader>(&message.payload);
    (fixed.index, attributes.get(libc::IFA_LOCAL).unwrap().into())
}

fn addresses_of(network: &Network) -> impl Iterator<Item = (u32, Vec<u8>)> {
    network.addresses_with_ports().map(|(it, port)| (port.index(), it.ip.octets().into()))
}

proptest! {
    #[test]
    fn a_cut_datagram_parses_as_its_whole_messages(
        sent in vec(plausible_message(), 0..5),
        cut in 0..300usize,
    ) {
        let (bytes, mut start) = (datagram(&sent), 0);
        let whole = sent.iter().take_while(|it| {
            let end = start + size_of::<Header>() + it.payload.len();
            start += it.size();
            end <= cut
        });
        let parsed = wire::messages(&bytes[..cut.min(bytes.len())]).map(|(it, body)| (it.kind, body));
        prop_assert!(parsed.eq(whole.map(|it| (it.header.kind, &it.payload[..]))));
    }

    #[test]
    fn attributes_read_back(written in btree_map(0..20u16, vec(any::<u8>(), 0..9), 0..8)) {
        let empty = Message::new(libc::RTM_NEWADDR, &AddressHeader::default());
        let message = written.iter().fold(empty, |it, (kind, value)| it.with(*kind, &value[..]));
        let (_, attributes) = Attributes::after::<AddressHeader>(&message.payload);
        for kind in 0..20 {
            prop_assert_eq!(attributes.get(kind), written.get(&kind).map(Vec::as_slice));
        }
    }

    #[test]
    fn no_request_or_answer_causes_a_panic(
        requests in vec(plausible_message(), 0..6),
        answers in vec(plausible_message(), 0..6),
        noise in vec(any::<u8>(), 0..40),
        errno in 0..200i32,
        is_strict: bool,
        network in network(),
    ) {
        let (sent, mut stack) = ([datagram(&requests), noise.clone()].concat(), Fixed(network));
        let refuse = |(header, _): (Header, _)| {
            Message::new(ERROR, &[(-errno).as_bytes(), header.as_bytes()].concat()[..])
        };
        for answer in answers.into_iter().chain(wire::messages(&sent).map(refuse)) {
            let mut pending = Pending::default();
            pending.add(&Request::all_in(&sent, is_strict));
            pending.edit(&noise, &mut stack);
            pending.edit(&datagram(&[answer]), &mut stack);
        }
    }

    #[test]
    fn a_dump_keeps_the_kernels_entries_and_gains_those_that_pass_its_filter(
        network in network(),
        port in prop::option::of(0..u32::from(PORTS)),
        is_strict: bool,
        kernel_count in 0..3usize,
        sequence: u32,
    ) {
        let index = port.map_or(0, |port| FIRST_PORT_INDEX + port);
        let in_exchange = |flags, it: Message| Message { header: Header { flags, sequence, ..it.header }, ..it };
        let ask = Message::new(libc::RTM_GETADDR, &AddressHeader { index, ..Default::default() });
        let mut pending = Pending::default();
        pending.add(&Request::all_in(&datagram(&[in_exchange(0x301, ask)]), is_strict));

        let is_filtered = is_strict && port.is_some();
        let loopback = Message::new(libc::RTM_NEWADDR, &AddressHeader { index: 1, ..Default::default() })
            .with(libc::IFA_LOCAL, &[127u8, 0, 0, 1]);
        let mut kernels = vec![loopback; if is_filtered { 0 } else { kernel_count }];
        let mut expected: Vec<_> = kernels.iter().map(index_and_address).collect();
        expected.extend(addresses_of(&network).filter(|it| !is_filtered || it.0 == index));
        kernels.push(Message::new(DONE, &if is_filtered { -libc::ENODEV } else { 0 }));
        let kernels: Vec<_> = kernels.into_iter().map(|it| in_exchange(MULTI, it)).collect();

        let mut edited = pending.edit(&datagram(&kernels), &mut Fixed(network)).unwrap();
        prop_assert!(edited.iter().all(|it| (it.header.flags, it.header.sequence) == (MULTI, sequence)));
        let end = edited.pop().unwrap();
        prop_assert_eq!((end.header.kind, end.payload), (DONE, vec![0; 4]));
        prop_assert_eq!(edited.iter().map(index_and_address).collect::<Vec<_>>(), expected);
        prop_assert!(pending.is_empty());
    }

    #[test]
    fn notifications_turn_the_old_addresses_into_the_new(old in network(), new in network()) {
        let mut known: HashSet<_> = addresses_of(&old).collect();
        for message in changes(&old, &new, false).into_iter().map(|it| it.message) {
            prop_assert!(match message.header.kind {
                libc::RTM_NEWADDR => known.insert(index_and_address(&message)),
                libc::RTM_DELADDR => known.remove(&index_and_address(&message)),
                _ => false,
            }, "{message:?} changes nothing");
        }
        prop_assert_eq!(known, addresses_of(&new).collect::<HashSet<_>>());
    }

    #[test]
    fn a_description_reads_back_only_if_it_is_whole(network in network(), cut in 1..80usize) {
        let bytes = network.to_bytes();
        prop_assert_eq!(Network::from_bytes(&bytes[..bytes.len() - cut]), None);
        prop_assert_eq!(Network::from_bytes(&bytes), Some(network));
    }
}
