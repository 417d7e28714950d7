//! What a route table is told from outside: the kernel's routes, and which ports are down.

use ipnet::IpNet;

use super::rib::Entry;
use super::table::LIMITS;
use super::{RouteTable, Target};

impl RouteTable {
    /// Sets the kernel's route to each prefix, where [`Target::NoRoute`] withdraws it. It is in force
    /// while the prefix has no other route. Returns the prefixes for which there is no room, and
    /// which so have no route from the kernel.
    pub fn learn(&mut self, routes: impl IntoIterator<Item = (IpNet, Target)>) -> Vec<IpNet> {
        let (mut changed, mut left_out) = (Vec::new(), Vec::new());
        for (prefix, mut target) in routes {
            // To Linux, a gateway that is its own address means that the prefix is on the link.
            if let Target::Via(gateways) = &target
                && let [only] = gateways[..]
                && self.addresses.is_local(only.address)
            {
                target = Target::Link(only.port);
            }
            let (old, version) = (self.rib.get(&prefix), usize::from(prefix.addr().is_ipv6()));
            if *self.targets.get(old.learnt) == target {
                continue;
            }
            self.targets.release(old.learnt);
            let has_room = (old != Entry::default()
                || self.rib.counts()[version] < LIMITS[version])
                && (self.targets.room() > 0 || self.targets.has(&target));
            if target != Target::NoRoute && !has_room {
                left_out.push(prefix);
                target = Target::NoRoute;
            }
            let new = Entry { learnt: self.targets.acquire(&target), ..old };
            self.rib.set(prefix, new);
            // The target's id may be the old one, freed and given out again.
            if old.own == 0 && (old.learnt, new.learnt) != (0, 0) {
                changed.push(prefix);
            }
        }
        if !changed.is_empty() {
            self.update_fib(&changed);
        }
        left_out
    }

    /// Says of each port whether it is down. A gateway on such a port gets no flows while its route
    /// has another.
    pub fn set_ports_down(&mut self, ports_down: &[bool]) {
        if self.ports_down != ports_down {
            self.ports_down = ports_down.to_vec();
            self.update_fib(&[]);
        }
    }
}
