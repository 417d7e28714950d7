//! The control plane's own copy of a host's ports, routes, static neighbours and ACLs.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use fastsock_protocols::acl::{Acl, Scope};
use fastsock_protocols::host_config::{HostConfig, Mac, NeighborConfig, PortConfig};
use fastsock_protocols::route::RouteTable;
use fastsock_protocols::route::addresses::Addresses;
use fastsock_session_server::{HostView, RoutePublisher};
use parking_lot::Mutex;

pub(crate) struct Tables {
    pub name: String,
    pub announced: RoutePublisher,
    /// Locked before `routes`.
    pub ports: Mutex<Vec<PortConfig>>,
    pub routes: Mutex<RouteTable>,
    /// By port and address.
    pub static_neighbors: Mutex<HashMap<(u16, IpAddr), Mac>>,
    pub acls: Mutex<BTreeMap<Scope, Arc<Acl>>>,
}

impl Tables {
    pub fn new(name: &str, config: &HostConfig) -> Self {
        let routes = RouteTable::new(config);
        let announced = RoutePublisher::default();
        announced.post(routes.prefixes());
        announced.post_ports(&config.ports);
        let addresses = Addresses::new(&config.ports);
        let on_port =
            |it: &NeighborConfig| Some(((addresses.port_towards(it.address)?, it.address), it.mac));
        Self {
            name: name.to_owned(),
            announced,
            ports: config.ports.clone().into(),
            routes: routes.into(),
            static_neighbors: Mutex::new(config.neighbors.iter().filter_map(on_port).collect()),
            acls: Mutex::default(),
        }
    }

    pub fn view(&self) -> HostView {
        HostView { name: self.name.clone(), route_publisher: self.announced.clone() }
    }
}
