//! Listening and accepting. Several workers of one program may listen on the same endpoint, but
//! other programs may not share it.

use std::net::SocketAddr;

use fastsock_session::client::{Attachment, CallError, Peer, PeerListener, lock};
use fastsock_session::shared::Opt;
use fastsock_session::{Errno, Protocol};

use crate::abi::vppcom_proto_t::VPPCOM_PROTO_TLS;
use crate::app::App;
use crate::claims::{CLAIMS, Claim, Listening};
use crate::session::Session;

/// VCL ignores the program's backlog. The stack reduces this value to its own limit.
const BACKLOG: i32 = i32::MAX;

impl Session {
    pub(crate) fn listen(&mut self, app: &App, worker: u32) -> Result<(), Errno> {
        if self.listening.is_some() {
            return Ok(());
        }
        if self.socket.has_peer() {
            return Err(Errno::INVAL);
        }
        let address = self.local.unwrap_or(self.socket.wildcard());
        let mut claim = Claim { protocol: self.socket.protocol(), address, worker };
        let mut claims = lock(&CLAIMS);
        let is_there = |other: &Claim| Claim { worker, ..*other } == claim;
        let joins = claims.iter().any(is_there) && !claims.contains(&claim);
        self.secure(app)?;
        claim.address = self.open_port(address, joins).map_err(|error| {
            self.error = Some(error);
            if error == Errno::ADDRINUSE {
                return error;
            }
            app.warn(format!("cannot listen on {address}: {error}"));
            Errno::CONNREFUSED
        })?;
        claims.push(claim);
        drop(claims);
        (self.listening, self.error) = (Some(Listening { claim, peers: Default::default() }), None);
        Ok(())
    }

    /// Makes a listener whose daemon has died listen on the new one.
    pub(crate) fn restore(
        &mut self,
        app: &App,
        attachment: &'static Attachment,
    ) -> Result<(), Errno> {
        let Some(Listening { claim: Claim { address, .. }, .. }) = self.listening else {
            return Err(Errno::NOTCONN);
        };
        let mut fresh = Self::from_socket(self.socket.open_like(attachment)?, self.protocol);
        fresh.set_local(address)?;
        fresh.certificate = self.certificate;
        fresh.secure(app)?;
        fresh.open_port(address, true)?;
        (self.socket, self.error) = (fresh.socket, None);
        self.listening.iter_mut().for_each(|listening| listening.peers = PeerListener::default());
        Ok(())
    }

    fn secure(&self, app: &App) -> Result<(), Errno> {
        if self.protocol == VPPCOM_PROTO_TLS {
            self.socket.use_tls(app.server_profile(self.socket.attachment(), self.certificate)?)?;
        }
        Ok(())
    }

    /// Binds and listens. The first listener on a port sets `SO_REUSEPORT` only after it has bound,
    /// so that it detects a conflict with another program. A listener that `joins` it sets the
    /// option before binding.
    fn open_port(&self, address: SocketAddr, joins: bool) -> Result<SocketAddr, Errno> {
        if joins {
            self.socket.set_option(Opt::ReusePort, 1)?;
        }
        if !self.socket.is_bound() {
            self.socket.bind(address)?;
        }
        if !self.is_udp() {
            self.socket.listen(BACKLOG)?;
        }
        self.socket.set_option(Opt::ReusePort, 1)?;
        self.socket.local_address()
    }

    pub(crate) fn accept(&mut self) -> Result<Session, Errno> {
        let is_listener = self.is_listener();
        let listening = self.listening.as_mut().filter(|_| is_listener).ok_or(Errno::BADFD)?;
        let accepted = match self.socket.protocol() {
            Protocol::Udp => listening.peers.accept(&self.socket),
            Protocol::Tcp => self.socket.accept(false, || Ok(())).map(|(socket, ())| Peer {
                address: socket.accepted_from(),
                socket,
                early: Default::default(),
            }),
        };
        match accepted {
            Ok(Peer { socket, address, early }) => Ok(Self {
                remote: Some(address),
                early,
                ..Self::from_socket(socket, self.protocol)
            }),
            Err(CallError::AGAIN) => Err(Errno::AGAIN),
            Err(_) => Err(Errno::CONNABORTED),
        }
    }

    pub(crate) fn backlog(&self) -> usize {
        match &self.listening {
            Some(listening) if self.is_udp() => listening.peers.backlog(&self.socket),
            _ => self.socket.backlog(),
        }
    }
}
