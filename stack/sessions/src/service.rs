//! What the session server is started with.

use std::path::Path;

use fastsock_protocols::limits::Limits;

use crate::route_publisher::RoutePublisher;

pub struct Service<'a> {
    /// The socket on which programs attach. Root, the daemon's own user and the members of `group`
    /// may use it.
    pub socket: &'a Path,
    pub group: Option<u32>,
    pub hosts: Vec<HostView>,
    pub lcores: usize,
    pub limits: Limits,
}

/// A host that programs can attach to.
pub struct HostView {
    pub name: String,
    pub route_publisher: RoutePublisher,
}
