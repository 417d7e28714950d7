//! A copy of the kernel's main table, kept by its notifications.
//!
//! It has the routes out of every interface, since one of them may replace a route out of a tap.
//! Notifications that were sent during a dump are applied after it, so each must do no lasting harm
//! if the dump has its effect already.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use ipnet::IpNet;
use smallvec::SmallVec;

use super::message::{Hop, Object, Position, Route, Via};

/// One prefix's routes, in the order in which the kernel tries them.
pub(super) type Candidates = SmallVec<[Candidate; 1]>;

#[derive(Clone)]
pub(super) struct Candidate {
    metric: u32,
    pub via: Arc<Via>,
}

#[derive(Default)]
pub(super) struct Mirror {
    pub routes: BTreeMap<IpNet, Candidates>,
    pub objects: HashMap<u32, Object>,
    /// A full table has few different next hops, which its routes share.
    vias: HashSet<Arc<Via>>,
    /// The prefixes whose routes have changed. One may be here twice.
    pub changed: Vec<IpNet>,
    /// Any prefix may have changed, besides those.
    pub has_all_changed: bool,
    /// A notification has left open what the kernel did, so only a dump can tell.
    pub is_in_doubt: bool,
}

impl Mirror {
    /// Adds a route from a dump, which lists them in the kernel's order.
    pub(super) fn append(&mut self, Route { prefix, metric, via }: Route) {
        let (via, candidates) = (self.share(via), self.routes.entry(prefix).or_default());
        let end = candidates.partition_point(|it| it.metric <= metric);
        candidates.insert(end, Candidate { metric, via });
    }

    pub(super) fn add(&mut self, Route { prefix, metric, via }: Route, position: Position) {
        let (via, candidates) = (self.share(via), self.routes.entry(prefix).or_default());
        let equals = with_metric(candidates, metric);
        // Routes of one metric merge or stand side by side, by rules that depend on the IP version
        // and on attributes that are not kept here. IPv6 never has the same route twice.
        let is_ipv6 = prefix.addr().is_ipv6();
        let replaced = match (&candidates[equals.clone()], position) {
            ([], _) | (_, Position::Only) | ([_], Position::ReplacesFirst) => equals,
            ([only], _) if is_ipv6 && only.via == via => equals,
            _ => {
                self.is_in_doubt = true;
                match position {
                    Position::ReplacesFirst => equals.start..equals.start + 1,
                    Position::First if !is_ipv6 => equals.start..equals.start,
                    _ => equals.end..equals.end,
                }
            }
        };
        candidates.drain(replaced.clone());
        candidates.insert(replaced.start, Candidate { metric, via });
        self.changed.push(prefix);
    }

    pub(super) fn delete(&mut self, Route { prefix, metric, via }: &Route) {
        let Some(candidates) = self.routes.get_mut(prefix) else { return };
        let equals = with_metric(candidates, *metric);
        let found = equals.clone().find(|index| is_same(&candidates[*index].via, via));
        // IPv6 can delete some of a route's next hops, and then names only those.
        let is_partial = || prefix.addr().is_ipv6() && overlaps(&candidates[equals.start].via, via);
        self.is_in_doubt |=
            equals.len() > 1 || equals.len() == 1 && found.is_none() && is_partial();
        let Some(index) = found else { return };
        candidates.remove(index);
        if candidates.is_empty() {
            self.routes.remove(prefix);
        }
        self.changed.push(*prefix);
    }

    pub(super) fn set_object(&mut self, id: u32, object: Object) {
        self.has_all_changed |= self.objects.get(&id).is_some_and(|old| *old != object);
        self.objects.insert(id, object);
    }

    /// The kernel deletes the object's IPv4 routes without a word. It does announce the groups that
    /// lose it as a member.
    pub(super) fn delete_object(&mut self, id: u32) {
        self.objects.remove(&id);
        let via = Via::Object(id);
        if self.vias.get(&via).is_some_and(is_used) {
            self.routes.retain(|prefix, candidates| {
                if candidates.iter().any(|it| *it.via == via) {
                    candidates.retain(|it| *it.via != via);
                    self.changed.push(*prefix);
                }
                !candidates.is_empty()
            });
        }
    }

    /// Whether a route with several next hops has one out of this interface.
    pub(super) fn has_multipath_by(&self, interface: u32) -> bool {
        let mut hops = self.vias.iter().map(|via| hops(via)).filter(|hops| hops.len() > 1);
        hops.any(|hops| hops.iter().any(|hop| hop.interface == interface))
    }

    pub(super) fn free_unused_vias(&mut self) {
        self.vias.retain(is_used);
    }

    fn share(&mut self, via: Via) -> Arc<Via> {
        self.vias.get(&via).cloned().unwrap_or_else(|| {
            let via = Arc::new(via);
            self.vias.insert(via.clone());
            via
        })
    }
}

fn with_metric(candidates: &[Candidate], metric: u32) -> std::ops::Range<usize> {
    candidates.partition_point(|it| it.metric < metric)
        ..candidates.partition_point(|it| it.metric <= metric)
}

fn is_used(via: &Arc<Via>) -> bool {
    Arc::strong_count(via) > 1
}

fn hops(via: &Via) -> &[Hop] {
    if let Via::Hops(hops) = via { hops } else { &[] }
}

/// Whether `hops` have one with the interface and gateway of `hop`.
fn has(hops: &[Hop], hop: &Hop) -> bool {
    hops.iter().any(|it| (it.interface, it.gateway) == (hop.interface, hop.gateway))
}

/// The order of next hops and their flags can differ between two messages about one route.
fn is_same(one: &Via, other: &Via) -> bool {
    let (Via::Hops(one), Via::Hops(other)) = (one, other) else { return one == other };
    one.iter().all(|hop| has(other, hop)) && other.iter().all(|hop| has(one, hop))
}

fn overlaps(one: &Via, other: &Via) -> bool {
    hops(one).iter().any(|hop| has(hops(other), hop))
}
