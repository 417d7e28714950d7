//! Carrying out what a program asks of a session and waits to hear about.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use fastsock_session::shared::{Command, SlotId, status};
use fastsock_session::{Errno, Protocol, TcpInfo, TcpState};
use zerocopy::transmute;

use super::application::Application;
use super::session::Phase;
use crate::seam::{SocketId, Sockets};
use crate::tls::{Profile, Security};

/// Linux's default `net.core.somaxconn`.
const MAX_BACKLOG: u32 = 4096;

impl Application {
    #[inline]
    pub fn run_command(&mut self, id: SlotId, host: &mut impl Sockets) {
        let issued = self.segment.slot(id).app.commands_issued.load(Acquire);
        if issued == self.sessions[id.index()].commands_done {
            return;
        }
        let outcome = self.obey(id, host);
        let errno = outcome.err().map_or(0, |error| error.raw_os_error().unsigned_abs());
        let answer = &self.segment.slot(id).stack;
        answer.command_errno.store(errno, Relaxed);
        answer.commands_done.store(issued, Release);
        self.sessions[id.index()].commands_done = issued;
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
    fn socket(&mut self, id: SlotId, host: &mut impl Sockets) -> SocketId {
        let slot = self.segment.slot(id);
        let (options, protocol) = (slot.options.for_stack(), slot.protocol());
        if let Some(socket) = self.sessions[id.index()].socket {
            host.set_options(socket, &options);
            return socket;
        }
        let socket = host.open(protocol, self.new_tag(id), self.uid, &options);
        let session = &mut self.sessions[id.index()];
        (session.phase, session.socket) = (Phase::Open, Some(socket));
        session.is_udp = protocol == Protocol::Udp;
        socket
    }

    fn bind(&mut self, id: SlotId, to: SocketAddr, host: &mut impl Sockets) -> Result<(), Errno> {
        let socket = self.socket(id, host);
        self.segment.slot(id).local.store(host.bind(socket, to)?);
        self.sessions[id.index()].setup.get_or_insert_default().address = Some(to);
        self.set_status(id, |flags| flags | status::BOUND);
        Ok(())
    }

    fn listen(&mut self, id: SlotId, backlog: u32, host: &mut impl Sockets) -> Result<(), Errno> {
        let socket = self.socket(id, host);
        if self.sessions[id.index()].status & status::LISTENING == 0 {
            let security = self.security(id, Profile::to_listen)?;
            host.listen(socket)?;
            if let Some(security) = security {
                host.secure(socket, security);
            }
        }
        let setup = self.sessions[id.index()].setup.get_or_insert_default();
        setup.backlog = backlog.min(MAX_BACKLOG) as usize;
        self.set_status(id, |flags| flags | status::LISTENING);
        Ok(())
    }

    fn connect(
        &mut self,
        id: SlotId,
        to: SocketAddr,
        host: &mut impl Sockets,
    ) -> Result<(), Errno> {
        let socket = self.socket(id, host);
        let is_udp = self.sessions[id.index()].is_udp;
        let security = self.security(id, |profile| profile.to_connect(to.ip()));
        match security.and_then(|security| Ok((host.connect(socket, to)?, security))) {
            Ok((local, security)) => {
                if let Some(security) = security {
                    host.secure(socket, security);
                }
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
        let socket = self.socket(id, host);
        let local = host.disconnect(socket)?;
        self.segment.slot(id).local.store(local);
        let lost = status::CONNECTED | if local.port() == 0 { status::BOUND } else { 0 };
        self.set_status(id, |flags| flags & !lost);
        Ok(())
    }

    /// Queued connections keep their slots, since a thread may be accepting one right now. The
    /// client takes them off the queue.
    fn start_afresh(&mut self, id: SlotId, host: &mut impl Sockets) -> Result<(), Errno> {
        for queued in self.queued_on(id) {
            self.abort_socket(queued, host);
            self.fail(queued, Errno::CONNRESET);
        }
        self.abort_socket(id, host);
        self.segment.slot(id).stack.error.store(0, Relaxed);
        self.set_status(id, |flags| (flags & !(status::NEWS - 1)).wrapping_add(status::NEWS));
        let chosen = self.sessions[id.index()].setup.as_ref().and_then(|setup| setup.address);
        if let Some(address) = chosen.filter(|to| to.port() != 0 || !to.ip().is_unspecified()) {
            // If that fails the socket is unbound, which its next use will find out.
            let _ = self.bind(id, address, host);
        }
        Ok(())
    }
}
