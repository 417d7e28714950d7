//! Matching the kernel's answers to their requests, and adding the stack's part to them.

use std::collections::{BTreeSet, VecDeque};

use fastsock_session::Errno;
use fastsock_session::network::{FIRST_PORT_INDEX, Network, Port, Route, interface_index};
use zerocopy::{FromBytes, IntoBytes};

use crate::request::{Dump, Filter, Interface, Query, Request, RouteQuery};
use crate::wire::{self, DONE, ERROR, Header, MULTI, Message};
use crate::{describe, route_lookup};

/// The kernel drops answers that a program leaves unread, so the list of requests needs a limit.
/// This is more than a receive buffer of the default size has answers.
const MAX_PENDING: usize = 1024;
const NLM_F_CAPPED: u16 = 0x100;

/// What an answer needs to know. It is asked only when the kernel's answer may not be the whole.
pub trait Stack {
    fn network(&mut self) -> &Network;

    /// The next hops of the stack's route, or `None` if such traffic goes through the kernel.
    fn route(&mut self, query: &RouteQuery) -> Option<Vec<Route>>;

    /// A program has tried to change this port.
    fn note_refused_change(&mut self, port: &Port);

    /// A program's flush has included some of the stack's addresses or routes, which stay.
    fn note_flush(&mut self);
}

/// One socket's unanswered requests.
#[derive(Default)]
pub struct Pending {
    /// The oldest is first.
    requests: VecDeque<Request>,
    /// The stack's entries in the last dump, unless that was of one port.
    listed: BTreeSet<Vec<u8>>,
    /// Whether the program has sent one of those back to be removed. A flush repeats its dump until that
    /// is empty, so the next one leaves the stack out.
    is_flushing: bool,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn add(&mut self, requests: &[Request]) {
        self.requests.extend(requests.iter().cloned());
        self.requests.drain(..self.requests.len().saturating_sub(MAX_PENDING));
    }

    /// Forgets requests that could not be sent.
    pub fn cancel(&mut self, requests: &[Request]) {
        for request in requests {
            self.requests
                .iter()
                .rposition(|it| it == request)
                .map(|place| self.requests.remove(place));
        }
    }

    /// The messages to give the program in place of a datagram that the kernel has sent to this
    /// socket alone. `None` if it answers no pending request.
    pub fn edit(&mut self, datagram: &[u8], stack: &mut impl Stack) -> Option<Vec<Message>> {
        let (header, payload) = wire::messages(datagram).next()?;
        let place = self.requests.iter().position(|it| is_answer(header, payload, it))?;
        let kernels = wire::messages(datagram)
            .map(|(header, payload)| Message { header, payload: payload.into() })
            .collect();
        // The kernel answers in order, so earlier requests have succeeded in silence.
        let request = self.requests.drain(..=place).next_back()?;
        let (sequence, port_id) = (header.sequence, header.port_id);
        let mut messages = match &request.query {
            Query::Dump(dump) => self.extend_dump(dump, kernels, stack),
            Query::Removal { entry, .. } if self.listed.contains(entry) => {
                if !std::mem::replace(&mut self.is_flushing, true) {
                    stack.note_flush();
                }
                Vec::new()
            }
            _ => {
                if header.kind != ERROR && wants_ack(&request) {
                    self.requests.push_front(request.clone());
                }
                replace_reply(&request, (header.kind, error_in(header, payload)), stack)
                    .unwrap_or(kernels)
            }
        };
        messages.iter_mut().for_each(|it| it.header = Header { sequence, port_id, ..it.header });
        Some(messages)
    }

    /// Adds the stack's entries to the first datagram of a dump.
    fn extend_dump(
        &mut self,
        dump: &Dump,
        mut messages: Vec<Message>,
        stack: &mut impl Stack,
    ) -> Vec<Message> {
        let (end, network) =
            (messages.pop_if(|it| matches!(it.header.kind, ERROR | DONE)), stack.network());
        let mut entries = entries(dump, network);
        let is_stacks_alone =
            match (end.as_ref().and_then(|it| error_in(it.header, &it.payload)), dump) {
                (None, _) => false,
                // The filter names an interface or a table that only the stack has.
                (Some(Errno::NODEV), Dump::Addresses(filter) | Dump::Routes(filter))
                    if network.port_at(filter.index).is_some() =>
                {
                    true
                }
                (Some(Errno::NOENT), Dump::Routes(_)) if !entries.is_empty() => true,
                (Some(_), _) => return messages.into_iter().chain(end).collect(),
            };
        if let Dump::Addresses(filter) | Dump::Routes(filter) = dump {
            if std::mem::take(&mut self.is_flushing) {
                entries.clear();
            }
            self.listed =
                entries.iter().filter(|_| filter.index == 0).map(|it| it.payload.clone()).collect();
        }
        let in_dump = |it: Message| Message { header: Header { flags: MULTI, ..it.header }, ..it };
        let end = if is_stacks_alone { Some(in_dump(Message::new(DONE, &0i32))) } else { end };
        messages.into_iter().chain(entries.into_iter().map(in_dump)).chain(end).collect()
    }
}

fn wants_ack(request: &Request) -> bool {
    request.header.flags & libc::NLM_F_ACK as u16 != 0
}

/// Programs often give all their requests one sequence number, so the type must fit too.
fn is_answer(header: Header, payload: &[u8], request: &Request) -> bool {
    if header.kind == ERROR {
        let echoed =
            payload.get(size_of::<i32>()..).and_then(|it| Header::read_from_prefix(it).ok());
        return echoed.is_some_and(|(echoed, _)| echoed == request.header);
    }
    let (kind, is_dump) = match request.query {
        Query::Dump(Dump::Links) => (libc::RTM_NEWLINK, true),
        Query::Dump(Dump::Addresses(_)) => (libc::RTM_NEWADDR, true),
        Query::Dump(Dump::Routes(_)) => (libc::RTM_NEWROUTE, true),
        Query::Link(_) => (libc::RTM_NEWLINK, false),
        Query::Route(_) => (libc::RTM_NEWROUTE, false),
        Query::Change(_) | Query::Removal { .. } => return false,
    };
    header.sequence == request.header.sequence
        && is_dump == (header.flags & MULTI != 0)
        && (header.kind == kind || header.kind == DONE)
}

fn error_in(header: Header, payload: &[u8]) -> Option<Errno> {
    let negative = i32::from_ne_bytes(*payload.first_chunk()?);
    let is_error = matches!(header.kind, ERROR | DONE) && (-4095..0).contains(&negative);
    is_error.then(|| Errno::from_raw_os_error(-negative))
}

fn entries(dump: &Dump, network: &Network) -> Vec<Message> {
    fn allows<T: Default + PartialEq>(wanted: T, value: T) -> bool {
        wanted == T::default() || wanted == value
    }
    let has_route = |filter: &Filter, hops: &[Route]| {
        let fixed = describe::route_header(&hops[0]);
        let index = |hop: &Route| if hop.kind.has_port() { interface_index(hop.port) } else { 0 };
        allows(filter.family, fixed.family)
            && allows(filter.table, fixed.table.into())
            && allows(filter.protocol, fixed.protocol)
            && allows(filter.kind, fixed.kind)
            && hops.iter().any(|hop| allows(filter.index, index(hop)))
    };
    match dump {
        Dump::Links => {
            network.ports.iter().map(|it| describe::link(libc::RTM_NEWLINK, it)).collect()
        }
        Dump::Addresses(filter) => network
            .addresses_with_ports()
            .filter(|(it, _)| allows(filter.family, describe::family(it.ip)))
            .filter(|(_, port)| allows(filter.index, port.index()))
            .map(|(it, port)| describe::address(libc::RTM_NEWADDR, it, port))
            .collect(),
        Dump::Routes(filter) => network
            .whole_routes()
            .filter(|hops| has_route(filter, hops))
            .map(|hops| describe::route(libc::RTM_NEWROUTE, hops, network))
            .collect(),
    }
}

/// The stack's answer to a request that is not a dump, if the kernel's does not stand. The kernel
/// has sent a message of this `kind`, perhaps with an `error`.
fn replace_reply(
    request: &Request,
    (kind, error): (u16, Option<Errno>),
    stack: &mut impl Stack,
) -> Option<Vec<Message>> {
    let outcome = match (&request.query, error) {
        (Query::Link(interface), Some(Errno::NODEV)) => {
            Ok(describe::link(libc::RTM_NEWLINK, &find_port(interface, stack)?))
        }
        // Deleting a route gives `ESRCH` whether or not its interface exists.
        (
            Query::Change(interface) | Query::Removal { port: Some(interface), .. },
            Some(Errno::NODEV | Errno::SRCH),
        ) => {
            let port = find_port(interface, stack)?;
            stack.note_refused_change(&port);
            Err(Errno::OPNOTSUPP)
        }
        // The request is malformed. With a source, `EINVAL` may only mean that the kernel lacks it.
        (Query::Route(query), Some(Errno::INVAL)) if query.from.is_none() => return None,
        (Query::Route(query), _) => {
            route_lookup::answer(query, stack.route(query)?, stack.network())
        }
        _ => return None,
    };
    let ack = |errno: i32| {
        let mut ack =
            Message::new(ERROR, &[(-errno).as_bytes(), request.header.as_bytes()].concat()[..]);
        ack.header.flags = NLM_F_CAPPED;
        ack
    };
    Some(match outcome {
        // The kernel's acknowledgement follows its reply, and the whole answer takes its place.
        _ if kind != ERROR && wants_ack(request) => Vec::new(),
        Ok(reply) if wants_ack(request) => vec![reply, ack(0)],
        Ok(reply) => vec![reply],
        Err(errno) => vec![ack(errno.raw_os_error())],
    })
}

fn find_port(interface: &Interface, stack: &mut impl Stack) -> Option<Port> {
    match interface {
        Interface::At(..FIRST_PORT_INDEX) => None,
        Interface::At(index) => stack.network().port_at(*index).copied(),
        Interface::Named(name) => stack.network().port_named(name).copied(),
    }
}
