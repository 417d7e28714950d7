//! Giving a table the connected and static routes of another, as a reload does. The routes that it
//! has learnt from the kernel stay.

use ipnet::IpNet;

use super::addresses::Addresses;
use super::{RouteTable, Target};
use crate::host_config::PortConfig;

/// What must change in one table for it to have another's routes.
pub struct RouteChanges(Vec<(IpNet, Target)>);

impl RouteChanges {
    pub fn prefixes(&self) -> impl Iterator<Item = IpNet> {
        self.0.iter().map(|(prefix, _)| *prefix)
    }
}

impl RouteTable {
    /// Fails if the changes would not fit.
    pub fn changes_towards(&self, wanted: &Self) -> Result<RouteChanges, String> {
        let gone = self.own_routes().filter(|(to, _)| wanted.target_of(to).is_none());
        let new = wanted.own_routes().filter(|(to, target)| self.target_of(to) != Some(target));
        let gone = gone.map(|(to, _)| (to, Target::NoRoute));
        let changes: Vec<_> = gone.chain(new.map(|(to, target)| (to, target.clone()))).collect();
        self.check_room(&changes).map(|()| RouteChanges(changes))
    }

    /// Makes the changes that [`Self::changes_towards`] has just found, in one new FIB. `ports` are
    /// those of `wanted`.
    pub fn adopt(&mut self, wanted: &Self, changes: &RouteChanges, ports: &[PortConfig]) {
        if !changes.0.is_empty() {
            self.change(&changes.0).expect("the changes were found to fit");
        }
        (self.addresses, self.connected) = (Addresses::new(ports), wanted.connected.clone());
    }

    fn own_routes(&self) -> impl Iterator<Item = (IpNet, &Target)> {
        let connected = self.connected.iter().filter_map(|to| Some((*to, self.target_of(to)?)));
        connected.chain(self.static_routes())
    }
}
