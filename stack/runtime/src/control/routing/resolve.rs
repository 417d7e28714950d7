//! From the kernel's routes to one prefix to the target that the host gives it.

use std::collections::HashMap;
use std::sync::Arc;

use fastsock_protocols::route::{Gateway, MAX_GATEWAYS, Target};

use super::message::{Hop, Object, Via};
use super::mirror::Candidate;

/// It remembers its answers, and so serves for one batch.
pub(super) struct Resolver<'r> {
    objects: &'r HashMap<u32, Object>,
    /// The port of each tap that is followed, by the kernel's index for it.
    ports: &'r HashMap<u32, u16>,
    ports_down: &'r [bool],
    known: HashMap<*const Via, Option<Target>>,
}

impl<'r> Resolver<'r> {
    pub(super) fn new(
        objects: &'r HashMap<u32, Object>,
        ports: &'r HashMap<u32, u16>,
        ports_down: &'r [bool],
    ) -> Self {
        Self { objects, ports, ports_down, known: HashMap::new() }
    }

    /// The target of the first candidate that drops, or leaves by a port that is up.
    pub(super) fn best(&mut self, candidates: &[Candidate]) -> Target {
        let mut resolve = |Candidate { via, .. }: &Candidate| {
            self.known.get(&Arc::as_ptr(via)).cloned().unwrap_or_else(|| {
                let target = self.target(via);
                self.known.insert(Arc::as_ptr(via), target.clone());
                target
            })
        };
        candidates.iter().find_map(&mut resolve).unwrap_or_default()
    }

    fn target(&self, via: &Via) -> Option<Target> {
        let members = match via {
            Via::Hops(hops) => return self.by_hops(hops),
            Via::Drop(target) => return Some(target.clone()),
            Via::Other => return None,
            Via::Object(id) => match self.objects.get(id)? {
                Object::Group(members) => members.clone(),
                _ => vec![(*id, 1)],
            },
        };
        let mut hops = Vec::new();
        for (id, weight) in members {
            match self.objects.get(&id) {
                Some(Object::Hop(hop)) => hops.push(Hop { weight, ..*hop }),
                Some(Object::Blackhole) => return Some(Target::Blackhole),
                // The kernel allows no group within a group.
                Some(Object::Group(_)) | None => {}
            }
        }
        self.by_hops(&hops)
    }

    /// Gateways on ports that are down stay in the target, since the FIB leaves them out without
    /// changing each route.
    fn by_hops(&self, hops: &[Hop]) -> Option<Target> {
        let usable = hops.iter().filter(|hop| !hop.is_unusable);
        let on_ports = usable.filter_map(|hop| Some((hop, *self.ports.get(&hop.interface)?)));
        let is_up = |port: u16| !self.ports_down[usize::from(port)];
        let gateway = |(hop, port): (&Hop, u16)| {
            Some(Gateway { address: hop.gateway?, port, weight: hop.weight })
        };
        let gateways: Vec<_> = on_ports.clone().filter_map(gateway).take(MAX_GATEWAYS).collect();
        if gateways.iter().any(|gateway| is_up(gateway.port)) {
            return Some(Target::via(gateways));
        }
        let mut links = on_ports.filter(|(hop, port)| hop.gateway.is_none() && is_up(*port));
        links.next().map(|(_, port)| Target::Link(port))
    }
}
