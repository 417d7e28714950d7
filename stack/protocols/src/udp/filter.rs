//! A socket's multicast groups and their source filters (RFC 3678 §4.1), with Linux's errors.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use fastsock_session::{Errno, Interface, Membership, Sources};

use crate::net::Net;
use crate::net::multicast::{Change, Mode};
use crate::net::routes::unspecified;

/// A group on one interface.
type Key = (IpAddr, Interface);

struct Filter {
    mode: Mode,
    sources: BTreeSet<IpAddr>,
}

pub(super) struct Filters {
    user: u32,
    groups: BTreeMap<Key, Filter>,
}

impl Filters {
    pub(super) fn new(user: u32) -> Self {
        Self { user, groups: BTreeMap::new() }
    }

    /// Whether the socket wants a datagram from `source`, or `None` if it has not joined the group.
    #[inline]
    pub(super) fn passes(
        &self,
        interface: Interface,
        group: IpAddr,
        source: IpAddr,
    ) -> Option<bool> {
        let filter = self.groups.get(&(group, interface))?;
        Some(filter.sources.contains(&source) == (filter.mode == Mode::Include))
    }

    pub(super) fn join(&mut self, net: &mut Net, membership: Membership) -> Result<(), Errno> {
        let (key, (mode, source)) = (key_of(net, membership)?, filter_of(membership)?);
        match (self.groups.get(&key), source) {
            (Some(_), None) => return Err(Errno::ADDRINUSE),
            (None, Some(_)) if mode == Mode::Exclude => return Err(Errno::INVAL),
            // A filter may change its mode only while it names no source.
            (Some(held), _) if held.mode != mode && !held.sources.is_empty() => {
                return Err(Errno::INVAL);
            }
            (Some(held), Some(source)) if held.sources.contains(&source) => {
                return Err(Errno::ADDRNOTAVAIL);
            }
            _ if !net.multicast.has_room(self.user, key, source) => return Err(Errno::NOBUFS),
            _ => {}
        }
        let old_mode = self.groups.get(&key).map(|held| held.mode);
        let filter = self.groups.entry(key).or_insert(Filter { mode, sources: BTreeSet::new() });
        if old_mode != Some(mode) {
            filter.mode = mode;
            net.multicast.change(self.user, key, mode, Change::AddMember);
        }
        if let Some(source) = source {
            filter.sources.insert(source);
            net.multicast.change(self.user, key, mode, Change::AddSource(source));
        }
        if let Some(old) = old_mode.filter(|&old| old != mode) {
            net.multicast.change(self.user, key, old, Change::RemoveMember);
        }
        Ok(())
    }

    pub(super) fn leave(&mut self, net: &mut Net, membership: Membership) -> Result<(), Errno> {
        let (Membership { group, interface, .. }, (mode, source)) =
            (membership, filter_of(membership)?);
        let joined = self.groups.range((group, Interface::ANY)..=(group, Interface(u32::MAX)));
        let routed = key_of(net, membership).ok().filter(|key| self.groups.contains_key(key));
        // The route to the group may have changed since the join.
        let key = routed.or(joined.map(|(key, _)| *key).next().filter(|_| interface.is_any()));
        let Some(source) = source else {
            let key = key.ok_or(Errno::ADDRNOTAVAIL)?;
            self.groups.remove(&key).into_iter().for_each(|filter| filter.end(net, self.user, key));
            return Ok(());
        };
        let (key, filter) =
            key.and_then(|key| Some((key, self.groups.get_mut(&key)?))).ok_or(Errno::INVAL)?;
        if filter.mode != mode && !filter.sources.is_empty() {
            return Err(Errno::INVAL);
        }
        filter.sources.take(&source).ok_or(Errno::ADDRNOTAVAIL)?;
        net.multicast.change(self.user, key, mode, Change::RemoveSource(source));
        if mode == Mode::Include && filter.sources.is_empty() {
            self.groups.remove(&key).into_iter().for_each(|filter| filter.end(net, self.user, key));
        }
        Ok(())
    }

    pub(super) fn leave_all(&mut self, net: &mut Net) {
        std::mem::take(&mut self.groups)
            .into_iter()
            .for_each(|(key, filter)| filter.end(net, self.user, key));
    }
}

impl Filter {
    fn end(self, net: &mut Net, user: u32, key: Key) {
        for source in self.sources {
            net.multicast.change(user, key, self.mode, Change::RemoveSource(source));
        }
        net.multicast.change(user, key, self.mode, Change::RemoveMember);
    }
}

fn key_of(net: &Net, Membership { interface, group, .. }: Membership) -> Result<Key, Errno> {
    if interface.is_any() {
        let path = net.routes.path(unspecified(group), group).map_err(|_| Errno::NODEV)?;
        return Ok((group, Interface::of(path.port)));
    }
    let is_port = interface.port().is_some_and(|port| usize::from(port) < net.ports.len());
    (is_port || interface == Interface::LOOPBACK).then_some((group, interface)).ok_or(Errno::NODEV)
}

fn filter_of(
    Membership { group, sources, .. }: Membership,
) -> Result<(Mode, Option<IpAddr>), Errno> {
    let (mode, source) = match sources {
        Sources::Any => (Mode::Exclude, None),
        Sources::Only(source) => (Mode::Include, Some(source)),
        Sources::Except(source) => (Mode::Exclude, Some(source)),
    };
    let is_valid = group.is_multicast() && source.is_none_or(|it| it.is_ipv4() == group.is_ipv4());
    is_valid.then_some((mode, source)).ok_or(Errno::INVAL)
}
