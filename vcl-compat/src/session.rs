//! A VCL session: a socket with the state that VCL keeps about it, and the logic of connecting.

use std::collections::VecDeque;
use std::net::{Shutdown, SocketAddr};

use fastsock_session::client::{Attachment, CallError, ConnectState, Socket};
use fastsock_session::shared::Opt;
use fastsock_session::vcl::Trust;
use fastsock_session::{Errno, Protocol};

use crate::abi::vppcom_proto_t::{self, *};
use crate::app::{App, NO_CERTIFICATE};
use crate::claims::Listening;
use crate::watch::Watch;

pub(crate) struct Session {
    /// Always non-blocking. [`crate::waiting`] does the blocking, without borrowing the worker.
    pub socket: Socket,
    pub is_blocking: bool,
    pub protocol: vppcom_proto_t,
    pub certificate: u32,
    /// The local address that the program asked for. TCP binds to it only when it listens or
    /// connects.
    pub local: Option<SocketAddr>,
    /// The peer's address or, for unconnected UDP, the remote address of the last datagram.
    pub remote: Option<SocketAddr>,
    pub listening: Option<Listening>,
    pub accepts_peers: bool,
    pub lineage: Lineage,
    pub watch: Option<Watch>,
    /// The session's first error. VCL keeps reporting it, whereas a socket reports an error once.
    pub error: Option<Errno>,
    pub is_read_shut: bool,
    pub is_write_shut: bool,
    /// The number of bytes that `read_segments` has lent out and `free_segments` has not yet
    /// consumed.
    pub lent: usize,
    pub lent_datagrams: VecDeque<Vec<u8>>,
    /// For an accepted UDP session, the datagrams that arrived before it was accepted.
    pub early: VecDeque<Vec<u8>>,
    pub stored: StoredAttributes,
}

/// Links accepted sessions to their listener.
#[derive(Default)]
pub(crate) struct Lineage {
    /// Distinguishes the session from others that have had the same index.
    pub serial: u64,
    /// The index and serial of the listener that accepted this session.
    pub listener: Option<(u32, u64)>,
    /// For a listener, the number of its accepted sessions that are still open.
    pub accepted: u32,
}

/// Attributes that read back as set and, as in VCL, change nothing.
#[derive(Default)]
pub(crate) struct StoredAttributes {
    pub reuse_address: bool,
    pub reuse_port: bool,
    pub v6_only: bool,
    pub no_delay: bool,
    pub stream_flags: u32,
}

impl Session {
    pub(crate) fn open(
        app: &App,
        attachment: &'static Attachment,
        protocol: vppcom_proto_t,
    ) -> Result<Self, Errno> {
        let transport = if protocol == VPPCOM_PROTO_UDP { Protocol::Udp } else { Protocol::Tcp };
        let socket = Socket::open(attachment, transport, false)?;
        // Match VPP, which has no Nagle algorithm and no dual-stack sockets, and lets a port be
        // reused at once.
        socket.set_option(Opt::NoDelay, 1)?;
        socket.set_option(Opt::V6Only, 1)?;
        socket.set_option(Opt::ReuseAddress, (transport == Protocol::Tcp).into())?;
        app.config.size_buffers(&socket);
        Ok(Self::from_socket(socket, protocol))
    }

    pub(crate) fn from_socket(socket: Socket, protocol: vppcom_proto_t) -> Self {
        socket.set_nonblocking(true);
        Self {
            socket,
            is_blocking: true,
            protocol,
            certificate: NO_CERTIFICATE,
            local: None,
            remote: None,
            listening: None,
            accepts_peers: false,
            lineage: Lineage::default(),
            watch: None,
            error: None,
            is_read_shut: false,
            is_write_shut: false,
            lent: 0,
            lent_datagrams: VecDeque::new(),
            early: VecDeque::new(),
            stored: StoredAttributes::default(),
        }
    }

    #[inline]
    pub(crate) fn is_udp(&self) -> bool {
        self.protocol == VPPCOM_PROTO_UDP
    }

    /// Whether the session accepts connections instead of carrying data.
    #[inline]
    pub(crate) fn is_listener(&self) -> bool {
        self.listening.is_some() && (self.accepts_peers || !self.is_udp())
    }

    /// Whether the session is UDP, listening or has a peer. Until then it has no events, whereas a
    /// socket would report a hang-up.
    pub(crate) fn has_started(&self) -> bool {
        self.is_udp() || self.listening.is_some() || self.socket.has_peer()
    }

    pub(crate) fn set_local(&mut self, local: SocketAddr) -> Result<(), Errno> {
        if self.socket.is_bound() {
            return Err(Errno::INVAL);
        }
        self.socket.set_ipv6(local.is_ipv6());
        self.local = Some(local);
        Ok(())
    }

    pub(crate) fn local_address(&self) -> SocketAddr {
        let bound = self.socket.local_address().ok().filter(|_| self.socket.is_bound());
        let wants_packet_info = self.is_udp() && self.socket.options().is_on(Opt::PacketInfo);
        let asked = self.local.filter(|local| wants_packet_info && local.port() != 0);
        asked.or(bound).or(self.local).unwrap_or(self.socket.wildcard())
    }

    /// If the socket is not bound, gives it the family of `remote`, and binds it to any local
    /// address that the program asked for.
    pub(crate) fn prepare_for_peer(&mut self, remote: SocketAddr) -> Result<(), Errno> {
        if self.socket.is_bound() {
            return Ok(());
        }
        self.socket.set_ipv6(remote.is_ipv6());
        self.local.map_or(Ok(()), |local| self.socket.bind(local))
    }

    /// Starts to connect. Returns `EAGAIN` if the caller must wait with [`Self::finish_connect`].
    pub(crate) fn connect(&mut self, app: &App, remote: SocketAddr) -> Result<(), Errno> {
        match self.socket.connect_state() {
            _ if self.is_listener() => return Err(Errno::INVAL),
            ConnectState::Connected | ConnectState::Broken => return Ok(()),
            ConnectState::Connecting => return Err(Errno::INPROGRESS),
            ConnectState::Refused => {
                self.note_error(app);
                let _ = self.socket.disconnect();
                return Err(Errno::CONNREFUSED);
            }
            ConnectState::Unconnected => {}
        }
        if self.protocol == VPPCOM_PROTO_TLS {
            self.socket.use_tls(app.client_profile(self.socket.attachment(), self.certificate)?)?;
        }
        (self.remote, self.error) = (Some(remote), None);
        match self.try_connect(remote) {
            Ok(()) | Err(Errno::INPROGRESS) if !self.is_blocking => Err(Errno::INPROGRESS),
            Ok(()) => Ok(()),
            Err(Errno::INPROGRESS) => Err(Errno::AGAIN),
            Err(error) => Err(self.fail_connect(app, error)),
        }
    }

    /// Checks on a blocking connect. Returns `EAGAIN` until the outcome is known.
    pub(crate) fn finish_connect(&mut self, app: &App, remote: SocketAddr) -> Result<(), Errno> {
        match self.try_connect(remote) {
            Ok(()) => Ok(()),
            Err(Errno::ALREADY | Errno::INPROGRESS) => Err(Errno::AGAIN),
            Err(error) => Err(self.fail_connect(app, error)),
        }
    }

    /// Abandons a connect that has timed out, and returns the error that VCL gives.
    pub(crate) fn abandon_connect(&mut self, app: &App) -> Errno {
        let error = self.socket.disconnect().err().unwrap_or(Errno::TIMEDOUT);
        self.fail_connect(app, error)
    }

    fn fail_connect(&mut self, app: &App, error: Errno) -> Errno {
        self.keep_error(app, error);
        if error == Errno::TIMEDOUT { error } else { Errno::CONNREFUSED }
    }

    fn try_connect(&mut self, remote: SocketAddr) -> Result<(), Errno> {
        self.prepare_for_peer(remote)?;
        self.socket.connect(remote).map_err(CallError::errno)?;
        // A bound UDP session stops listening once it has a peer.
        self.listening = None;
        Ok(())
    }

    pub(crate) fn shutdown(&mut self, how: Shutdown) -> Result<(), Errno> {
        if self.is_listener() {
            return Err(Errno::BADFD);
        }
        self.is_read_shut |= how != Shutdown::Write;
        if how != Shutdown::Read {
            self.is_write_shut = true;
            // In VCL, shutting down an unconnected session is not an error.
            let _ = self.socket.shutdown(Shutdown::Write);
        }
        Ok(())
    }

    /// Picks up any pending error from the socket, and returns the session's first error.
    pub(crate) fn note_error(&mut self, app: &App) -> Option<Errno> {
        if let Some(error) = self.socket.take_error() {
            self.keep_error(app, error);
        }
        self.error
    }

    pub(crate) fn keep_error(&mut self, app: &App, error: Errno) {
        if self.error.is_some() {
            return;
        }
        self.error = Some(error);
        let peer = self.remote.unwrap_or(self.socket.wildcard()).ip();
        match error {
            Errno::KEYREJECTED => {
                app.warn(format!("the TLS certificate of {peer} is refused, and {}", Trust::REMEDY))
            }
            Errno::NETUNREACH => app.warn(format!("the host has no route to {peer}")),
            _ => app.debug(format_args!("a session with {peer} has failed: {error}")),
        }
    }
}
