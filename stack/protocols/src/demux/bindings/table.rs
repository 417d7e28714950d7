//! One lcore's table of one protocol's local ports.

use fastsock_session::Options;
use foldhash::HashMap;

use super::{Claim, Location, Role};
use crate::boundary::sessions::Tag;
use crate::net::flow::FlowKey;

/// What any lcore needs to know about a listener to accept a connection for it.
#[derive(Clone, Copy)]
pub(crate) struct Listener {
    pub location: Location,
    pub tag: Tag,
    pub owner: u32,
    pub options: Options,
}

#[derive(Default)]
pub(crate) struct Table {
    /// The claims on each port. Equal claims are counted, so all of a listener's connections take
    /// one entry. An emptied list is kept, so that the port's next use allocates nothing.
    ports: HashMap<u16, Vec<(Claim, u32)>>,
    pub(super) listeners: HashMap<Location, Listener>,
    /// Flows that RSS sends to this lcore but another lcore serves, each with that lcore.
    pub(super) remote_flows: HashMap<FlowKey, u16>,
}

impl Table {
    /// The claims on a port, oldest first.
    pub(crate) fn on(&self, port: u16) -> impl Iterator<Item = &Claim> + Clone {
        self.ports.get(&port).map_or(&[][..], Vec::as_slice).iter().map(|(claim, _)| claim)
    }

    /// The socket that gets a packet: the one that `score` rates highest. A tie goes to the newest
    /// socket or, in an `SO_REUSEPORT` group, to the one that the flow's hash selects.
    pub(crate) fn choose(
        &self,
        port: u16,
        score: impl Fn(&Claim) -> Option<u8>,
        flow_hash: impl FnOnce() -> u32,
    ) -> Option<Location> {
        let rated = self.on(port).filter_map(|claim| Some((score(claim)?, claim)));
        let (best, newest) = rated.clone().max_by_key(|(score, _)| *score)?;
        let mut group = rated.filter(|(score, claim)| *score == best && claim.reuse_port);
        match group.clone().count() {
            size @ 2.. if newest.reuse_port => group.nth(flow_hash() as usize % size)?.1.location(),
            _ => newest.location(),
        }
    }

    /// Whether the claim conflicts with that of any other socket.
    pub(super) fn conflicts(&self, claim: &Claim) -> bool {
        self.on(claim.port).any(|held| held.role != claim.role && claim.conflicts_with(held))
    }

    pub(super) fn add(&mut self, claim: Claim) {
        let claims = self.ports.entry(claim.port).or_insert_with(|| Vec::with_capacity(1));
        match claims.iter_mut().find(|(held, _)| *held == claim) {
            Some((_, count)) => *count += 1,
            None => claims.push((claim, 1)),
        }
    }

    pub(super) fn remove(&mut self, claim: &Claim) {
        let Some(claims) = self.ports.get_mut(&claim.port) else { return };
        let Some(at) = claims.iter().position(|(held, _)| held == claim) else { return };
        claims[at].1 -= 1;
        if claims[at].1 == 0 {
            claims.remove(at);
        }
    }

    pub(super) fn forget_listener(&mut self, claim: &Claim) {
        if let Role::Listening(location) = claim.role {
            self.listeners.remove(&location);
        }
    }
}
