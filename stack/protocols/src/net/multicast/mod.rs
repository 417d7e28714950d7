//! The multicast groups that the host has joined, and the host's side of IGMP (RFC 3376, RFC 2236) and
//! MLD (RFC 3810, RFC 2710), which tell routers and switches of them.
//!
//! The lcores share the protocols' state, so that each report is sent once. The lcore that last changed
//! the state runs its timers. Each lcore also has its own set of the groups, for the receive path.

mod group;
mod link;
mod query;
mod report;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use crossbeam::utils::CachePadded;
use fastsock_session::Interface;
use foldhash::HashSet;
use parking_lot::Mutex;

pub(crate) use self::group::{Change, Mode};
use self::link::Link;
use self::query::Query;
pub(crate) use self::query::is_query;
use super::Io;
use super::flow::Purpose;
use super::ip::{Arrival, Packet};
use crate::boundary::device::Device;
use crate::counters::Counter;
use crate::route::addresses::{own_groups, solicited_node};
use crate::util::time::Instant;

/// The most memberships and sources that a host's sockets may have together. One user may have as many
/// as are left free, so that none can shut the others out.
const MAX_ENTRIES: usize = 1 << 17;
/// The most sources that sockets may name in one group. A join without a source looks at them all.
const MAX_SOURCES: usize = 1024;
/// Reports go in bursts of this many frames, with this pause between.
const BURST: usize = 32;
const BURST_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Default)]
struct State {
    /// By interface, and by whether the family is IPv6.
    links: BTreeMap<(Interface, bool), Link>,
    entries: usize,
    entries_by_user: BTreeMap<u32, usize>,
}

type Joined = Mutex<HashSet<(IpAddr, Interface)>>;

pub(crate) struct Multicast {
    state: Arc<Mutex<State>>,
    joined: Arc<[CachePadded<Joined>]>,
    lcore: usize,
    due_at: Instant,
    /// Whether the ports have yet to be told of a change in the groups.
    has_new_groups: bool,
}

impl Multicast {
    pub(crate) fn for_lcores(lcores: usize) -> impl Iterator<Item = Self> {
        let (state, due_at) = (Arc::<Mutex<State>>::default(), Instant::NEVER);
        let joined: Arc<[_]> = (0..lcores).map(|_| CachePadded::default()).collect();
        (0..lcores).map(move |lcore| Self {
            state: state.clone(),
            joined: joined.clone(),
            lcore,
            due_at,
            has_new_groups: false,
        })
    }

    pub(crate) fn is_joined(&self, interface: Interface, group: IpAddr) -> bool {
        self.joined[self.lcore].lock().contains(&(group, interface))
    }

    /// Whether `user` may join the group, or name a `source` in it.
    pub(crate) fn has_room(
        &self,
        user: u32,
        (group, interface): (IpAddr, Interface),
        source: Option<IpAddr>,
    ) -> bool {
        let state = self.state.lock();
        let held = state.entries_by_user.get(&user).copied().unwrap_or(0);
        held + state.entries < MAX_ENTRIES
            && state.links.get(&(interface, group.is_ipv6())).is_none_or(|link| {
                link.unreported < MAX_ENTRIES
                    && source.is_none_or(|it| link.other_sources(group, it) < MAX_SOURCES)
            })
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.due_at
    }

    /// Applies a change in one socket's filter, which is `user`'s and has this `mode`.
    pub(crate) fn change(
        &mut self,
        user: u32,
        key: (IpAddr, Interface),
        mode: Mode,
        change: Change,
    ) {
        let (mut state, (group, interface)) = (self.state.lock(), key);
        state.entries = state.entries.saturating_add_signed(change.step() as isize);
        let held = state.entries_by_user.entry(user).or_default();
        *held = held.saturating_add_signed(change.step() as isize);
        state.entries_by_user.retain(|_, held| *held > 0);
        let link = state.links.entry((interface, group.is_ipv6())).or_default();
        let was_joined = link.has(group);
        link.change(group, mode, change, interface.port().is_some());
        if link.has(group) != was_joined {
            for mut joined in self.joined.iter().map(|joined| joined.lock()) {
                let _ = if was_joined { joined.remove(&key) } else { joined.insert(key) };
            }
            self.has_new_groups = true;
        }
        self.due_at = Instant::ZERO;
    }

    /// Reports a port's groups at once, as if a general query had come.
    pub(crate) fn report_all(&mut self, port: u16) {
        let mut state = self.state.lock();
        for is_ipv6 in [false, true] {
            state.links.entry((Interface::of(Some(port)), is_ipv6)).or_default().report_all();
        }
        self.due_at = Instant::ZERO;
    }

    /// Call this when a port's addresses, and so its solicited-node groups, have changed.
    pub(crate) fn note_new_groups(&mut self) {
        (self.has_new_groups, self.due_at) = (true, Instant::ZERO);
    }
}

impl<D: Device> Io<'_, D> {
    pub(crate) fn receive_query(
        &mut self,
        packet: &Packet,
        arrival: Arrival,
    ) -> Result<(), Counter> {
        let (query, port) = Query::parse(packet).zip(arrival.port).ok_or(Counter::IcmpMalformed)?;
        let (key, random) = ((Interface::of(Some(port)), packet.source.is_ipv6()), self.random());
        let multicast = &mut self.net.multicast;
        multicast.state.lock().links.entry(key).or_default().take_query(self.now, &query, random);
        multicast.due_at = self.now;
        self.net.copy_to_kernel(port)
    }

    /// Sends the reports that are due, and returns whether there were any.
    #[inline]
    pub(crate) fn poll_multicast(&mut self) -> bool {
        self.net.multicast.due_at <= self.now && self.send_reports()
    }

    #[cold]
    fn send_reports(&mut self) -> bool {
        let (state, now, random) = (self.net.multicast.state.clone(), self.now, self.random());
        if std::mem::take(&mut self.net.multicast.has_new_groups) {
            self.set_port_filters(&state.lock());
        }
        let (mut due_at, mut has_sent) = (Instant::NEVER, false);
        for (&(interface, is_ipv6), link) in &mut state.lock().links {
            let Some(port) = interface.port() else { continue };
            if link.outbox.is_empty() {
                // RFC 4861 §7.2.1: a switch that snoops must learn of the solicited-node groups too.
                let own = || match is_ipv6 {
                    true => self.solicited_groups(port),
                    false => Vec::new(),
                };
                let (version, records) = link.due_records(now, random, own);
                link.outbox.extend(self.report_frames(port, version, &records));
            }
            for frame in
                link.outbox.drain(..link.outbox.len().min(BURST).min(self.device.room(port)))
            {
                self.send_frame(port, &frame);
                has_sent = true;
            }
            due_at = due_at.min(if link.outbox.is_empty() {
                link.deadline()
            } else {
                now + BURST_INTERVAL
            });
        }
        self.net.multicast.due_at = due_at;
        has_sent
    }

    fn set_port_filters(&mut self, state: &State) {
        for (port, config) in (0..).zip(&self.net.ports) {
            let link = |is_ipv6| state.links.get(&(Interface::of(Some(port)), is_ipv6));
            let joined = [false, true].into_iter().filter_map(link).flat_map(Link::groups);
            self.device.set_groups(port, own_groups(config.mac, &config.addresses).chain(joined));
        }
    }

    fn solicited_groups(&self, port: u16) -> Vec<IpAddr> {
        let routes = &self.net.routes;
        let own = routes.all().filter(|&address| routes.is_on_port(address, port));
        own.filter_map(|address| match address {
            IpAddr::V4(_) => None,
            IpAddr::V6(address) => Some(solicited_node(address).into()),
        })
        .collect()
    }

    fn random(&self) -> u32 {
        self.net.secret.hash(Purpose::Group, self.now.as_nanos())
    }
}
