//! Carrying out what a program asks of a session and waits to hear about.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use fastsock_protocols::boundary::sessions::{Security, SocketId, Sockets};
use fastsock_protocols::tls::Profile;
use fastsock_session::shared::{Command, SlotId, status};
use fastsock_session::{Errno, Protocol, TcpInfo, TcpState};
use zerocopy::transmute;

use crate::application::Application;
use crate::session::Phase;

/// Linux's default `net.core.somaxconn`.
const MAX_BACKLOG: u32 = 4096;

/// A command's number, and how it went.
pub type Answer = (u32, Result<(), Errno>);

impl Application {
    #[inline]
    pub fn run_command(&mut self, id: SlotId, host: &mut impl Sockets) -> Option<Answer> {
        let issued = self.segment.slot(id).app.commands_issued.load(Acquire);
        (issued != self.sessions[id.index()].commands_done).then(|| (issued, self.obey(id, host)))
    }

    #[inline]
    pub fn is_taking_a_port(&mut self, id: SlotId) -> bool {
        use Command::{Bind, BindAndConnect, Listen};
        let done = self.session(id).commands_done;
        let asked = &self.segment.slot(id).app;
        asked.commands_issued.load(Acquire) != done
            && matches!(
                Command::from_code(asked.command.load(Relaxed)),
                Some(Bind | BindAndConnect | Listen)
            )
    }

    pub fn publish(&mut self, id: SlotId, (number, outcome): Answer) {
        let errno = outcome.err().map_or(0, |error| error.raw_os_error().unsigned_abs());
        let answer = &self.segment.slot(id).stack;
        answer.command_errno.store(errno, Relaxed);
        answer.commands_done.store(number, Release);
        self.sessions[id.index()].commands_done = number;
        self.touch(id);
    }

    fn obey(&mut self, id: SlotId, host: &mut impl Sockets) -> Result<(), Errno> {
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
            Command::Disconnect if is_udp => self.forget_peer(id, host),
            Command::Disconnect => self.start_afresh(id, host),
            Command::Describe => {
                let closed = TcpInfo { state: TcpState::Closed as u32, ..TcpInfo::default() };
                let socket = self.sessions[id.index()].socket;
                let words: [u64; size_of::<TcpInfo>() / 8] =
                    transmute!(socket.map_or(closed, |socket| host.tcp_info(socket)));
                slot.info.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
                Ok(())
            }
        }
    }

    /// The session's socket, opened if need be, with the options that it has now.
    fn socket(
        &mut self,
        id: SlotId,
        peer: Option<SocketAddr>,
        host: &mut impl Sockets,
    ) -> Result<SocketId, Errno> {
        let slot = self.segment.slot(id);
        let (options, protocol) = (slot.options_for_stack(peer), slot.protocol());
        if let Some(socket) = self.sessions[id.index()].socket {
            host.set_options(socket, &options);
            return Ok(socket);
        }
        if !self.shard.has_room() {
            return Err(Errno::NOBUFS);
        }
        let socket = host.open(protocol, self.new_tag(id), self.uid, &options);
        let session = &mut self.sessions[id.index()];
        (session.phase, session.socket) = (Phase::Open, Some(socket));
        session.is_udp = protocol == Protocol::Udp;
        Ok(socket)
    }

    fn bind(&mut self, id: SlotId, to: SocketAddr, host: &mut impl Sockets) -> Result<(), Errno> {
        if (1..self.first_port).contains(&to.port()) {
            self.shard.low_port_denied.add(1);
            return Err(Errno::ACCESS);
        }
        let socket = self.socket(id, None, host)?;
        self.segment.slot(id).local.store(host.bind(socket, to)?);
        self.sessions[id.index()].asked_address = Some(Box::new(to));
        self.set_status(id, |flags| flags | status::BOUND);
        Ok(())
    }

    fn listen(&mut self, id: SlotId, backlog: u32, host: &mut impl Sockets) -> Result<(), Errno> {
        let socket = self.socket(id, None, host)?;
        self.open_queue(id, backlog.min(MAX_BACKLOG) as usize);
        if self.sessions[id.index()].status & status::LISTENING == 0 {
            let listened = self.security(id, Profile::to_listen).and_then(|security| {
                // First, since another lcore may take a connection as soon as it listens.
                security.into_iter().for_each(|security| host.secure(socket, security));
                host.listen(socket)
            });
            listened.inspect_err(|_| self.remove_queue(id, host))?;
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
        self.remove_queue(id, host);
        let is_udp = self.segment.slot(id).protocol() == Protocol::Udp;
        match self.dial(id, to, host) {
            Ok(local) => {
                let slot = self.segment.slot(id);
                slot.local.store(local);
                // As on Linux, the unspecified address stands for the host itself.
                let peer = if to.ip().is_unspecified() { local.ip() } else { to.ip() };
                slot.remote.store(SocketAddr::new(peer, to.port()));
                let connected = if is_udp { status::CONNECTED } else { 0 };
                self.set_status(id, |flags| flags | status::BOUND | connected);
            }
            Err(error) if is_udp => return Err(error),
            // The caller did not wait for an answer.
            Err(error) => self.fail(id, error),
        }
        Ok(())
    }

    fn dial(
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

    /// `None` for a session that has not asked for TLS.
    fn security(
        &self,
        id: SlotId,
        begin: impl FnOnce(&Profile) -> Result<Security, Errno>,
    ) -> Result<Option<Security>, Errno> {
        let number = self.segment.slot(id).tls_profile();
        number.map(|number| begin(&self.tls.get(number)?)).transpose()
    }

    fn forget_peer(&mut self, id: SlotId, host: &mut impl Sockets) -> Result<(), Errno> {
        let socket = self.socket(id, None, host)?;
        let local = host.disconnect(socket)?;
        self.segment.slot(id).local.store(local);
        let lost = status::CONNECTED | if local.port() == 0 { status::BOUND } else { 0 };
        self.set_status(id, |flags| flags & !lost);
        Ok(())
    }

    fn start_afresh(&mut self, id: SlotId, host: &mut impl Sockets) -> Result<(), Errno> {
        self.stop_queue(id, host);
        self.abort_socket(id, host);
        self.segment.slot(id).stack.error.store(0, Relaxed);
        self.set_status(id, |flags| (flags & !(status::NEWS - 1)).wrapping_add(status::NEWS));
        let chosen = self.sessions[id.index()].asked_address.as_deref().copied();
        if let Some(address) = chosen.filter(|to| to.port() != 0 || !to.ip().is_unspecified()) {
            // If that fails the socket is unbound, which its next use will find out.
            let _ = self.bind(id, address, host);
        }
        Ok(())
    }
}
