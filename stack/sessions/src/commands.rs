//! Commands: the operations for which a program waits for an answer, such as `bind`, `listen` and
//! `connect`.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use fastsock_protocols::boundary::sessions::{Security, SocketId, Sockets};
use fastsock_protocols::tls::Profile;
use fastsock_session::shared::{
    Command, DatagramHeader, Exchange, MAX_BACKLOG, MembershipRecord, SlotId, request, status,
};
use fastsock_session::{Errno, ExtendedError, Options, Protocol, QueuedError, TcpInfo, TcpState};

use crate::application::Application;
use crate::session::Phase;

/// A command's sequence number and its result.
pub(crate) type Answer = (u32, Result<(), Errno>);

impl Application {
    /// Executes the slot's outstanding command, if it has one.
    #[inline]
    pub(crate) fn run_command(&mut self, id: SlotId, host: &mut impl Sockets) -> Option<Answer> {
        let issued = self.segment.slot(id).app.commands_issued.load(Acquire);
        (issued != self.sessions[id.index()].commands_done)
            .then(|| (issued, self.execute(id, host)))
    }

    #[inline]
    pub(crate) fn is_about_to_bind(&mut self, id: SlotId) -> bool {
        use Command::{Bind, BindAndConnect, Listen};
        let done = self.session(id).commands_done;
        let asked = &self.segment.slot(id).app;
        asked.commands_issued.load(Acquire) != done
            && matches!(
                Command::from_code(asked.command.load(Relaxed)),
                Some(Bind | BindAndConnect | Listen)
            )
    }

    pub(crate) fn publish_answer(&mut self, id: SlotId, (number, outcome): Answer) {
        let errno = outcome.err().map_or(0, |error| error.raw_os_error().unsigned_abs());
        let answer = &self.segment.slot(id).stack;
        answer.command_errno.store(errno as u16, Relaxed);
        answer.commands_done.store(number, Release);
        self.sessions[id.index()].commands_done = number;
        self.mark_dirty(id);
    }

    fn execute(&mut self, id: SlotId, host: &mut impl Sockets) -> Result<(), Errno> {
        let slot = self.segment.slot(id);
        let (address, backlog) = (slot.argument.load(), slot.app.backlog.load(Relaxed));
        let is_udp = self.sessions[id.index()].is_udp;
        match Command::from_code(slot.app.command.load(Relaxed)).ok_or(Errno::INVAL)? {
            Command::Bind => self.bind(id, address, host),
            Command::Listen => self.listen(id, backlog, host),
            Command::Connect => self.connect(id, address, host),
            Command::BindAndConnect => {
                self.bind(id, slot.local.load(), host)?;
                self.connect(id, address, host)
            }
            Command::Disconnect if is_udp => self.disconnect_udp(id, host),
            Command::Disconnect => self.disconnect_tcp(id, host),
            Command::TakePort => self.take_port(id, address, host),
            Command::Sync => Ok(()),
            Command::Describe => {
                let closed = TcpInfo { state: TcpState::Closed as u32, ..TcpInfo::default() };
                let socket = self.sessions[id.index()].socket;
                self.exchange(id).store(&socket.map_or(closed, |socket| host.tcp_info(socket)));
                Ok(())
            }
            Command::CheckPath => self.check_path(id, host),
            command @ (Command::Join | Command::Leave) => {
                let socket = self.udp_socket(id, host)?;
                let membership = self.exchange(id).load::<MembershipRecord>().into();
                if command == Command::Join {
                    host.join(socket, membership)
                } else {
                    host.leave(socket, membership)
                }
            }
        }
    }

    fn exchange(&self, id: SlotId) -> &Exchange {
        &self.segment.details(id).expect("the segment is mapped whole").exchange
    }

    fn udp_socket(&mut self, id: SlotId, host: &mut impl Sockets) -> Result<SocketId, Errno> {
        let socket = self.socket(id, None, host)?;
        self.sessions[id.index()].is_udp.then_some(socket).ok_or(Errno::PROTO)
    }

    fn check_path(&mut self, id: SlotId, host: &mut impl Sockets) -> Result<(), Errno> {
        let (socket, header) =
            (self.udp_socket(id, host)?, self.exchange(id).load::<DatagramHeader>());
        let (info, mtu) = (header.info(), host.path_mtu(socket, &header.info())?);
        self.exchange(id).store(&mtu);
        if info.packet_size(header.payload_len()) > mtu as usize && self.queues_errors(id, &info) {
            let error = ExtendedError {
                info: mtu,
                ..ExtendedError::new(ExtendedError::LOCAL, Errno::MSGSIZE)
            };
            self.queue_error(id, &QueuedError { error, offender: None, info }, &[]);
        }
        Ok(())
    }

    /// Returns the session's socket, which it opens if need be, after giving it the current
    /// options.
    fn socket(
        &mut self,
        id: SlotId,
        peer: Option<SocketAddr>,
        host: &mut impl Sockets,
    ) -> Result<SocketId, Errno> {
        let slot = self.segment.slot(id);
        // The options are read now, so an earlier change needs no request of its own.
        if slot.app.requests.load(Relaxed) & request::OPTIONS_CHANGED != 0 {
            slot.app.requests.fetch_and(!request::OPTIONS_CHANGED, AcqRel);
        }
        let (options, protocol) = (slot.options_for_stack(peer), slot.protocol());
        if let Some(socket) = self.sessions[id.index()].socket {
            host.set_options(socket, &options);
            return Ok(socket);
        }
        if !self.may_add_socket() {
            return Err(Errno::NOBUFS);
        }
        let socket = host.open(protocol, self.new_tag(id), self.uid, &options);
        self.set_phase(id, Phase::Open);
        let session = &mut self.sessions[id.index()];
        session.socket = Some(socket);
        session.is_udp = protocol == Protocol::Udp;
        Ok(socket)
    }

    fn bind(&mut self, id: SlotId, to: SocketAddr, host: &mut impl Sockets) -> Result<(), Errno> {
        if (1..self.first_port).contains(&to.port()) {
            self.shard.low_port_denied.add(1);
            return Err(Errno::ACCESS);
        }
        let socket = self.socket(id, None, host)?;
        self.publish_local(id, host.bind(socket, to)?);
        self.sessions[id.index()].requested_address = Some(Box::new(to));
        Ok(())
    }

    /// Another thread may have given the socket a port first.
    fn take_port(
        &mut self,
        id: SlotId,
        wildcard: SocketAddr,
        host: &mut impl Sockets,
    ) -> Result<(), Errno> {
        let (socket, session) = (self.socket(id, None, host)?, &self.sessions[id.index()]);
        if session.status & status::BOUND == 0 {
            let address = session.requested_address.as_deref().unwrap_or(&wildcard).ip();
            let options = self.segment.slot(id).options_for_stack(None);
            host.set_options(socket, &Options { defers_port: false, ..options });
            self.publish_local(id, host.bind(socket, SocketAddr::new(address, 0))?);
        }
        Ok(())
    }

    fn publish_local(&mut self, id: SlotId, local: SocketAddr) {
        self.segment.slot(id).local.store(local);
        let state = match local {
            _ if local.port() != 0 => status::BOUND,
            _ if local.ip().is_unspecified() => 0,
            _ => status::ADDRESSED,
        };
        self.set_status(id, |flags| flags & !(status::BOUND | status::ADDRESSED) | state);
    }

    fn listen(&mut self, id: SlotId, backlog: u32, host: &mut impl Sockets) -> Result<(), Errno> {
        let socket = self.socket(id, None, host)?;
        self.open_accept_queue(id, backlog.min(MAX_BACKLOG) as usize);
        if self.sessions[id.index()].status & status::LISTENING == 0 {
            let listened = self.security(id, Profile::to_listen).and_then(|security| {
                // TLS is set up first, since another lcore may take a connection as soon as the
                // socket listens.
                security.into_iter().for_each(|security| host.secure(socket, security));
                host.listen(socket)
            });
            listened.inspect_err(|_| self.remove_accept_queue(id, host))?;
        }
        self.set_status(id, |flags| flags | status::LISTENING);
        Ok(())
    }

    fn connect(
        &mut self,
        id: SlotId,
        to: SocketAddr,
        host: &mut impl Sockets,
    ) -> Result<(), Errno> {
        self.remove_accept_queue(id, host);
        let is_udp = self.segment.slot(id).protocol() == Protocol::Udp;
        match self.start_connect(id, to, host) {
            Ok(local) => {
                let slot = self.segment.slot(id);
                slot.local.store(local);
                // As on Linux, the unspecified address stands for the host itself.
                let peer = if to.ip().is_unspecified() { local.ip() } else { to.ip() };
                slot.remote.store(SocketAddr::new(peer, to.port()));
                match is_udp {
                    true => self.set_status(id, |flags| flags | status::BOUND | status::CONNECTED),
                    // A port makes a TCP socket no readier.
                    false => self.store_status(id, |flags| flags | status::BOUND),
                }
            }
            Err(error) if is_udp => return Err(error),
            // A TCP connect does not wait for this answer, so the error goes to the session.
            Err(error) => self.fail(id, error),
        }
        Ok(())
    }

    fn start_connect(
        &mut self,
        id: SlotId,
        to: SocketAddr,
        host: &mut impl Sockets,
    ) -> Result<SocketAddr, Errno> {
        let socket = self.socket(id, Some(to), host)?;
        let security = self.security(id, |profile| profile.to_connect(to.ip()))?;
        let local = host.connect(socket, to)?;
        if let Some(security) = security {
            host.secure(socket, security);
        }
        Ok(local)
    }

    /// The TLS setup for the session, or `None` if it has not asked for TLS.
    fn security(
        &self,
        id: SlotId,
        begin: impl FnOnce(&Profile) -> Result<Security, Errno>,
    ) -> Result<Option<Security>, Errno> {
        let number = self.segment.slot(id).tls_profile();
        number.map(|number| begin(&self.tls.get(number)?)).transpose()
    }

    fn disconnect_udp(&mut self, id: SlotId, host: &mut impl Sockets) -> Result<(), Errno> {
        let socket = self.socket(id, None, host)?;
        let local = host.disconnect(socket)?;
        self.publish_local(id, local);
        self.set_status(id, |flags| flags & !status::CONNECTED);
        Ok(())
    }

    /// Aborts the connection or stops listening, and binds again to the address that `bind` asked
    /// for.
    fn disconnect_tcp(&mut self, id: SlotId, host: &mut impl Sockets) -> Result<(), Errno> {
        self.stop_accept_queue(id, host);
        self.abort_socket(id, host);
        self.segment.slot(id).stack.error.store(0, Relaxed);
        self.set_status(id, |flags| {
            (flags & !(status::EVENT_COUNT_UNIT - 1)).wrapping_add(status::EVENT_COUNT_UNIT)
        });
        let chosen = self.sessions[id.index()].requested_address.as_deref().copied();
        if let Some(address) = chosen.filter(|to| to.port() != 0 || !to.ip().is_unspecified()) {
            // If that fails the socket is unbound, which its next use will find out.
            let _ = self.bind(id, address, host);
        }
        Ok(())
    }
}
