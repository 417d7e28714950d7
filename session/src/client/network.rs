//! Asking the daemon about the host's ports, addresses and routes.

use std::fs::File;
use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Acquire;

use super::Attachment;
use super::stall::BRIEF_WAIT;
use crate::Errno;
use crate::control::{Request, RequestKind};
use crate::network::{Network, Route, RouteKind};

impl Attachment {
    /// A number that changes whenever the network does, and is never 0.
    pub fn network_version(&self) -> u32 {
        self.segment.network_version.load(Acquire)
    }

    /// The network and its version. Callers can carry on without, so this waits only briefly for a
    /// stopped daemon.
    pub fn network(&self) -> Result<(u32, Network), Errno> {
        self.ask_for_network(&Request::new(RequestKind::Network))
    }

    /// The next hops of the route to `address`, which are none if there is no route. It finds
    /// routes that [`Self::network`] leaves out, too.
    pub fn route_to(&self, address: IpAddr) -> Result<Vec<Route>, Errno> {
        let mut request = Request::new(RequestKind::RouteTo);
        request.address = address.into();
        Ok(self.ask_for_network(&request)?.1.routes)
    }

    /// Asks whether `address` is the host's own, for a host with more than the segment lists.
    #[cold]
    pub(super) fn has_local_route(&self, address: IpAddr) -> bool {
        let is_unicast =
            !(address.is_unspecified() || address.is_multicast() || address.is_loopback());
        let is_local = |hops: Vec<Route>| hops.iter().any(|hop| hop.kind == RouteKind::Local);
        is_unicast && self.route_to(address).is_ok_and(is_local)
    }

    /// Has the daemon [signal](crate::netlink_signal) a netlink socket at each change, and at once
    /// if `version` is not the current one.
    pub fn watch_network(&self, netlink: BorrowedFd, version: u32) -> Result<(), Errno> {
        let mut request = Request::new(RequestKind::WatchNetwork);
        request.slot = version;
        self.control.tell(&request, &[netlink])
    }

    /// This waits until the daemon has closed its copy of the socket, which would keep the socket's
    /// address in use.
    pub fn unwatch_network(&self, inode: u32) {
        let mut request = Request::new(RequestKind::UnwatchNetwork);
        request.slot = inode;
        let _ = self.round_trip(&request, &[], BRIEF_WAIT);
    }

    fn ask_for_network(&self, request: &Request) -> Result<(u32, Network), Errno> {
        let (version, [file, ..]) = self.round_trip(request, &[], BRIEF_WAIT)?;
        let file = File::from(file.ok_or(Errno::MFILE)?);
        let mut bytes = vec![0; rustix::fs::fstat(&file)?.st_size as usize];
        file.read_exact_at(&mut bytes, 0).map_err(|_| Errno::IO)?;
        Ok((version, Network::from_bytes(&bytes).ok_or(Errno::PROTO)?))
    }
}
