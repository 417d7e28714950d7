//! UDP sockets (RFC 768), with the behaviour of Linux's udp(7). This file has the calls that sessions
//! make.

mod filter;
mod input;
mod output;

use std::net::{Ipv4Addr, SocketAddr};

use fastsock_session::{Errno, Membership, Options, Protocol, TcpInfo, TcpState};

use self::filter::Filters;
use self::output::Route;
use crate::boundary::sessions::{SocketId, Tag};
use crate::demux::bindings::{self, Bindings, Claim, Role};
use crate::demux::slab::Slab;
use crate::net::Net;
use crate::net::routes::{or_loopback, unspecified};
use crate::summary::SocketSummary;
use crate::util::ready_list::ReadyList;

const HEADER: usize = 8;
const MAX_LENGTH: usize = 65535;

struct Socket {
    index: u32,
    tag: Tag,
    owner: u32,
    options: Options,
    claim: Option<Claim>,
    /// The address that the program gave to `bind`. A disconnect gives up any address or port that
    /// was chosen for it since.
    requested: Option<SocketAddr>,
    remote: Option<SocketAddr>,
    filters: Filters,
    /// The last datagram's route. The next one waits until that port has room.
    last_route: Option<Route>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    Closed,
    Aborted,
}

pub(crate) struct Udp {
    sockets: Slab<Socket>,
    bindings: Bindings,
    ready: ReadyList,
    payload: Box<[u8]>,
}

impl Udp {
    pub(crate) fn new(bindings: Bindings) -> Self {
        let (ready, payload) = (ReadyList::default(), vec![0; MAX_LENGTH].into());
        Self { sockets: Slab::new(Protocol::Udp), bindings, ready, payload }
    }

    pub(crate) fn open(&mut self, tag: Tag, owner: u32, options: &Options) -> SocketId {
        let (index, _) = self.sockets.insert(|index| Socket {
            index,
            tag,
            owner,
            options: *options,
            claim: None,
            requested: None,
            remote: None,
            filters: Filters::new(owner),
            last_route: None,
            state: State::Open,
        });
        self.sockets.id(index)
    }

    pub(crate) fn set_options(&mut self, id: SocketId, options: &Options) {
        let Some(socket) = self.sockets.find_mut(id) else { return };
        socket.options =
            socket.claim.map_or(*options, |claim| self.bindings.permitted(&claim, options));
        socket.rebind(&self.bindings, socket.claim.map(|claim| claim.local()), socket.remote);
    }

    pub(crate) fn bind(
        &mut self,
        net: &Net,
        id: SocketId,
        local: SocketAddr,
    ) -> Result<SocketAddr, Errno> {
        let socket = self.sockets.find_mut(id).ok_or(Errno::BADF)?;
        if socket.claim.is_some() {
            return Err(Errno::INVAL);
        }
        bindings::check_address(net, local.ip(), &socket.options)?;
        let defers_port = socket.options.defers_port && local.port() == 0;
        let bound =
            if defers_port { local } else { socket.claim(&mut self.bindings, net, local)? };
        socket.requested = Some(local);
        Ok(bound)
    }

    pub(crate) fn connect(
        &mut self,
        net: &Net,
        id: SocketId,
        to: SocketAddr,
    ) -> Result<SocketAddr, Errno> {
        let socket = self.sockets.find_mut(id).ok_or(Errno::BADF)?;
        let remote = SocketAddr::new(or_loopback(to.ip()), to.port());
        let bound = socket.requested.map_or(unspecified(remote.ip()), |requested| requested.ip());
        let source = socket.path(&net.routes, socket.options.egress, bound, remote.ip())?.source;
        let address = if bound.is_unspecified() { source } else { bound };
        let port = match socket.claim {
            Some(claim) => claim.port,
            None => socket.claim(&mut self.bindings, net, SocketAddr::new(address, 0))?.port(),
        };
        let local = SocketAddr::new(address, port);
        socket.rebind(&self.bindings, Some(local), Some(remote));
        Ok(local)
    }

    pub(crate) fn disconnect(&mut self, id: SocketId) -> Result<SocketAddr, Errno> {
        let socket = self.sockets.find_mut(id).ok_or(Errno::BADF)?;
        let held = socket.claim.map_or(Ipv4Addr::UNSPECIFIED.into(), |claim| claim.address);
        let requested = socket.requested.unwrap_or(SocketAddr::new(unspecified(held), 0));
        socket.rebind(&self.bindings, Some(requested).filter(|local| local.port() != 0), None);
        Ok(requested)
    }

    pub(crate) fn join(
        &mut self,
        net: &mut Net,
        id: SocketId,
        to: Membership,
    ) -> Result<(), Errno> {
        self.sockets.find_mut(id).ok_or(Errno::BADF)?.filters.join(net, to)
    }

    pub(crate) fn leave(
        &mut self,
        net: &mut Net,
        id: SocketId,
        of: Membership,
    ) -> Result<(), Errno> {
        self.sockets.find_mut(id).ok_or(Errno::BADF)?.filters.leave(net, of)
    }

    #[inline]
    pub(crate) fn wake(&mut self, id: SocketId) {
        if let Some(socket) = self.sockets.find(id) {
            self.ready.push(socket.index);
        }
    }

    pub(crate) fn close(&mut self, net: &mut Net, id: SocketId, abort: bool) {
        let Some(socket) = self.sockets.find_mut(id) else { return };
        socket.state = if abort { State::Aborted } else { State::Closed };
        // The port is free at once. The socket keeps the number for the datagrams still queued.
        self.bindings.replace_udp(socket.claim.map(|claim| (claim, socket.remote)), None);
        socket.filters.leave_all(net);
        let index = socket.index;
        self.sockets.revoke_id(index);
        self.ready.push(index);
    }

    /// Drops what closed sockets have yet to send.
    pub(crate) fn abort_closing(&mut self, is_selected: impl Fn(Tag) -> bool) {
        let lingers = |it: &&Socket| it.state == State::Closed && is_selected(it.tag);
        for index in self.sockets.iter().filter(lingers).map(|it| it.index).collect::<Vec<_>>() {
            self.sockets.get_mut(index).into_iter().for_each(|it| it.state = State::Aborted);
        }
    }

    pub(crate) fn has_work(&self) -> bool {
        self.ready.len() > 0
    }

    pub(crate) fn summaries(&self, page: usize) -> Option<Vec<SocketSummary>> {
        let summaries = self.sockets.page(page)?.map(|socket| SocketSummary {
            protocol: Protocol::Udp,
            state: socket.remote.map_or(TcpState::Closed, |_| TcpState::Established),
            local: socket.claim.map(|claim| claim.local()),
            remote: socket.remote,
            tag: Some(socket.tag),
            engine: None,
            moved_for: None,
            info: TcpInfo::default(),
        });
        Some(summaries.collect())
    }
}

impl Socket {
    fn claim(
        &mut self,
        bindings: &mut Bindings,
        net: &Net,
        local: SocketAddr,
    ) -> Result<SocketAddr, Errno> {
        let role = Role::Bound(bindings.location(self.index));
        let wanted = Claim::new(local, role, self.owner, &self.options);
        Ok(self.claim.insert(bindings.bind(wanted, net)?).local())
    }

    /// Changes the socket's addresses. `local` must have the port that the socket holds, or be `None`
    /// to give that up.
    fn rebind(
        &mut self,
        bindings: &Bindings,
        local: Option<SocketAddr>,
        remote: Option<SocketAddr>,
    ) {
        // A peer with port 0 stands for all of that host's ports, so no one flow finds the socket.
        let role = if remote.is_some_and(|it| it.port() != 0) { Role::Peered } else { Role::Bound };
        let role = role(bindings.location(self.index));
        let claim = local.map(|local| Claim::new(local, role, self.owner, &self.options));
        bindings.replace_udp(self.claim.map(|it| (it, self.remote)), claim.map(|it| (it, remote)));
        (self.claim, self.remote) = (claim, remote);
    }
}
