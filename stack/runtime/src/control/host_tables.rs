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

pub(crate) struct HostTables {
    pub name: String,
    pub route_publisher: RoutePublisher,
    /// Whoever needs both locks takes this one before `routes`.
    pub ports: Mutex<Vec<PortConfig>>,
    pub routes: Arc<Mutex<RouteTable>>,
    /// Keyed by port and address.
    pub static_neighbors: Mutex<HashMap<(u16, IpAddr), Mac>>,
    pub acls: Mutex<BTreeMap<Scope, Arc<Acl>>>,
}

impl HostTables {
    pub(crate) fn new(name: &str, config: &HostConfig) -> Self {
        let routes = RouteTable::new(config);
        let route_publisher = RoutePublisher::default();
        route_publisher.publish_routes(&routes);
        route_publisher.publish_ports(&config.ports);
        Self {
            name: name.to_owned(),
            route_publisher,
            ports: config.ports.clone().into(),
            routes: Arc::new(routes.into()),
            static_neighbors: static_neighbors(config).into(),
            acls: Mutex::default(),
        }
    }

    pub(crate) fn view(&self) -> HostView {
        HostView { name: self.name.clone(), route_publisher: self.route_publisher.clone() }
    }
}

/// The config's static neighbours, by port and address.
pub(super) fn static_neighbors(config: &HostConfig) -> HashMap<(u16, IpAddr), Mac> {
    let addresses = Addresses::new(&config.ports);
    let on_port =
        |it: &NeighborConfig| Some(((addresses.port_towards(it.address)?, it.address), it.mac));
    config.neighbors.iter().filter_map(on_port).collect()
}
