//! Answering a process's requests about its host's ports, addresses and routes.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use fastsock_session::Errno;
use fastsock_session::control::{Request, RequestKind};
use rustix::net::{AddressFamily, sockopt};

use super::state::{App, ControlServer};
use crate::route_publisher::Watcher;

impl ControlServer {
    /// Returns the value to reply with, and perhaps a descriptor to enclose.
    pub(super) fn answer_about_network(
        &mut self,
        key: u64,
        app: &App,
        request: &Request,
    ) -> Result<(u32, Option<OwnedFd>), Errno> {
        let publisher = self.admission.publisher(app.host);
        match request.kind() {
            Some(RequestKind::Network) => {
                publisher.network().map(|(version, file)| (version, Some(file)))
            }
            Some(RequestKind::RouteTo) => Ok((0, Some(publisher.route_to(request.address.get())?))),
            Some(RequestKind::UnwatchNetwork) => {
                let watchers = &mut self.connections.get_mut(&key).ok_or(Errno::PROTO)?.watchers;
                watchers.retain(|(watcher, _)| watcher.inode != request.slot);
                Ok((0, None))
            }
            _ => Err(Errno::PROTO),
        }
    }

    pub(super) fn add_watcher(
        &mut self,
        key: u64,
        app: &App,
        known_version: u32,
        socket: Option<OwnedFd>,
    ) -> Result<(), Errno> {
        // The daemon will write to the socket with its own privileges, so it must be of the one kind
        // on which that message does nothing. `NETLINK_ROUTE` is protocol 0.
        let is_rtnetlink = |socket: &OwnedFd| {
            sockopt::socket_domain(socket) == Ok(AddressFamily::NETLINK)
                && sockopt::socket_protocol(socket) == Ok(None)
        };
        let socket = socket.filter(is_rtnetlink).ok_or(Errno::PROTO)?;
        let (inode, ticket) =
            (rustix::fs::fstat(&socket)?.st_ino as u32, self.quota.take(app.rights.uid)?);
        let watcher = Arc::new(Watcher { socket, inode });
        self.admission.publisher(app.host).watch(&watcher, known_version);
        self.connections.entry(key).and_modify(|it| it.watchers.push((watcher, ticket)));
        Ok(())
    }
}
