//! What a program can do on an lcore.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fmt, io};

use fastsock_protocols::boundary::sessions::{SocketId, Sockets};
use fastsock_runtime::config::StackConfig;
use fastsock_runtime::dataplane::{EMBEDDED_TAG, Lcore as Core};
use fastsock_session::{Errno, Options, Protocol};

use super::hosts::host_index;
use super::poll::{EmbeddedPoll, Filter};
use super::sessions::{Event, MAX_DATAGRAMS, Session, Socket, Table};

/// The owner of the lcores' own sockets. No user has this id, so no attached program can share a
/// port with them.
const OWNER: u32 = u32::MAX;
const DRAIN_STEP: Duration = Duration::from_millis(1);
const MAX_PAYLOAD: usize = 65_507;

/// One lcore, for the program that [`crate::Stack::run`] runs on it.
///
/// Only [`Self::poll`] and [`Self::poll_frames`] wait. Data is passed as whole buffers: the stack
/// fills the `Vec` that [`Self::receive`] returns, and sends from the one given to [`Self::send`].
/// Connections have `TCP_NODELAY` set.
///
/// ```
/// use fastsock::{Config, Event, Stack};
///
/// let mut replies = Stack::start(&Config::lab())?.run(|lcore| {
///     let server = "198.18.0.2:7".parse().unwrap();
///     lcore.listen("b", server)?;
///     let client = lcore.connect("a", server)?;
///     lcore.send(client, b"hello".to_vec())?;
///     while lcore.poll(None) {
///         while let Some(event) = lcore.next_event() {
///             match event {
///                 Event::Received(socket) if socket == client => return Ok(lcore.receive(client)),
///                 Event::Received(socket) => {
///                     while let Some(buffer) = lcore.receive(socket) {
///                         lcore.send(socket, buffer)?;
///                     }
///                 }
///                 Event::Failed(_, error) => return Err(error),
///                 _ => {}
///             }
///         }
///     }
///     Ok(None)
/// });
/// assert_eq!(replies.remove(0)?.unwrap(), b"hello");
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Lcore<'a> {
    pub(super) core: &'a mut Core,
    pub(super) config: &'a StackConfig,
    stopped: &'a AtomicBool,
    table: Table,
    /// The options of the sockets that are opened from now on.
    options: Options,
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

impl<'a> Lcore<'a> {
    pub(super) fn new(
        core: &'a mut Core,
        config: &'a StackConfig,
        stopped: &'a AtomicBool,
    ) -> Self {
        let table = Table::new(config.limits.sessions.div_ceil(config.lcore_count()));
        let options = Options {
            reuse_address: true,
            reuse_port: true,
            no_delay: true,
            stays_on_lcore: true,
            ..Options::default()
        };
        Self { core, config, stopped, table, options }
    }

    /// This lcore's position in the config's `lcores`.
    pub fn index(&self) -> usize {
        self.core.index
    }

    /// How many lcores the stack has.
    pub fn count(&self) -> usize {
        self.config.lcore_count()
    }

    /// The time that this lcore has spent on work, the program's included, since the stack started.
    /// An lcore spins while it waits, so its CPU time does not show this.
    pub fn busy_time(&self) -> Duration {
        self.core.busy_time()
    }

    /// Sends what is queued, and serves the ports until there is an event or `timeout` has passed.
    /// With nothing to do it sleeps. Returns false once any lcore has called [`Self::stop`].
    pub fn poll(&mut self, timeout: Option<Duration>) -> bool {
        self.drive(timeout, None)
    }

    /// Takes the oldest of the events that polling has found.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        self.table.next_event()
    }

    /// Makes [`Self::poll`] return false on every lcore, for the rest of this run.
    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
        self.core.wake_all();
    }

    /// Sets `TCP_USER_TIMEOUT` for the sockets that are opened from now on, and the connections that
    /// they accept. A connection then fails when its SYN or its data has gone unacknowledged for this
    /// long, rounded up to milliseconds. With `None` it takes minutes, as on Linux.
    pub fn set_user_timeout(&mut self, timeout: Option<Duration>) {
        let millis = timeout.map_or(0, |it| it.as_nanos().div_ceil(1_000_000).max(1));
        self.options.user_timeout_ms = millis.try_into().unwrap_or(u32::MAX);
    }

    /// Limits how many frames a poll takes from each queue before it returns their events. With `None`
    /// that is 1,024. A few dozen let the first answers leave while the other frames wait, so that a
    /// peer need not idle meanwhile. The program must then poll often, or the queue overflows.
    pub fn set_receive_limit(&mut self, frames: Option<usize>) {
        self.core.set_receive_limit(frames);
    }

    /// Listens for connections on a host. If every lcore listens on the same address, each accepts
    /// the connections that arrive on its own receive queue. A connection that arrives at an lcore
    /// with no listener is handed to one that has.
    pub fn listen(&mut self, host: &str, address: SocketAddr) -> io::Result<Socket> {
        self.open(host, Protocol::Tcp, false, |host, id, session| {
            session.local = host.bind(id, canonical(address))?;
            host.listen(id)
        })
    }

    /// Starts a connection from a host. [`Event::Connected`] or [`Event::Failed`] follows. Data can
    /// be queued on it before then.
    pub fn connect(&mut self, host: &str, address: SocketAddr) -> io::Result<Socket> {
        self.connect_from(host, IpAddr::from([0; 4]), address)
    }

    /// Like [`Self::connect`], from one of the host's addresses. If `source` is unspecified, the
    /// host selects one.
    pub fn connect_from(
        &mut self,
        host: &str,
        source: IpAddr,
        address: SocketAddr,
    ) -> io::Result<Socket> {
        self.open(host, Protocol::Tcp, true, |host, id, session| {
            if !source.is_unspecified() {
                host.bind(id, SocketAddr::new(source.to_canonical(), 0))?;
            }
            session.peer = Some(canonical(address));
            host.connect(id, canonical(address)).map(|local| session.local = local)
        })
    }

    /// Opens a UDP socket on a host. Lcores may share an address, as for [`Self::listen`].
    pub fn bind_udp(&mut self, host: &str, address: SocketAddr) -> io::Result<Socket> {
        self.open(host, Protocol::Udp, false, |host, id, session| {
            session.datagrams = Some(Box::default());
            host.bind(id, canonical(address)).map(|local| session.local = local)
        })
    }

    /// Takes a connection's next bytes, in the buffer that the stack put them in.
    #[inline]
    pub fn receive(&mut self, socket: Socket) -> Option<Vec<u8>> {
        let session = self.table.open(socket)?;
        let (buffer, incoming) = (session.incoming.pop()?, &mut session.incoming);
        if incoming.unread < incoming.wake_below {
            incoming.wake_below = 0;
            self.core.hosts[session.host].wake(session.id?);
        }
        if incoming.unread == 0 && std::mem::take(&mut session.is_finish_pending) {
            self.table.events.push(Event::Finished(socket));
        }
        Some(buffer)
    }

    /// Queues all of `buffer` on a connection. The queue has no hard limit, so a program that may
    /// send faster than its peer reads should check [`Self::has_room`] first.
    #[inline]
    pub fn send(&mut self, socket: Socket, buffer: Vec<u8>) -> io::Result<()> {
        self.queue(socket, |session| match session.peer {
            None => Err(Errno::NOTCONN),
            Some(_) if session.is_write_over => Err(Errno::PIPE),
            Some(_) => {
                session.outgoing.push(buffer);
                Ok(())
            }
        })
    }

    /// Takes a UDP socket's next datagram, with its sender.
    #[inline]
    pub fn receive_from(&mut self, socket: Socket) -> Option<(Vec<u8>, SocketAddr)> {
        self.table.open(socket)?.datagrams.as_mut()?[0].pop_front()
    }

    /// Queues `buffer` as one datagram. A datagram that has no route is counted and dropped.
    #[inline]
    pub fn send_to(&mut self, socket: Socket, buffer: Vec<u8>, to: SocketAddr) -> io::Result<()> {
        self.queue(socket, |session| {
            let [_, unsent] = session.datagrams.as_deref_mut().ok_or(Errno::OPNOTSUPP)?;
            let fits = buffer.len() <= MAX_PAYLOAD;
            fits.then(|| unsent.push_back((buffer, canonical(to)))).ok_or(Errno::MSGSIZE)
        })
    }

    /// Whether the socket's send queue is below its capacity. If not, [`Event::Room`] follows when
    /// it has drained.
    #[inline]
    pub fn has_room(&mut self, socket: Socket) -> bool {
        self.table.open(socket).is_some_and(|session| {
            let is_full = match &session.datagrams {
                Some(queues) => queues[1].len() >= MAX_DATAGRAMS,
                None => session.outgoing.queued >= session.outgoing.capacity,
            };
            session.wants_room |= is_full;
            !is_full
        })
    }

    /// Returns an empty buffer to fill and send. It reuses one that the stack has finished with, if
    /// there is one.
    #[inline]
    pub fn buffer(&mut self) -> Vec<u8> {
        self.table.spares.take()
    }

    /// Returns an unwanted buffer for reuse, which saves an allocation.
    #[inline]
    pub fn recycle(&mut self, buffer: Vec<u8>) {
        self.table.spares.give(buffer);
    }

    /// The address that an open socket is bound to.
    pub fn local_addr(&self, socket: Socket) -> Option<SocketAddr> {
        self.table.peek(socket).map(|session| session.local)
    }

    /// The peer of an open connection.
    pub fn peer_addr(&self, socket: Socket) -> Option<SocketAddr> {
        self.table.peek(socket)?.peer
    }

    /// Sends a FIN after the queued data. The connection can still receive.
    pub fn shutdown(&mut self, socket: Socket) {
        if let Some(Session { host, id: Some(id), peer: Some(_), is_write_over, .. }) =
            self.table.get(socket)
        {
            *is_write_over = true;
            self.core.hosts[*host].shutdown_write(*id);
        }
    }

    /// Closes a socket. Queued data is still sent. As on Linux, if received data is left unread,
    /// the connection is reset instead.
    pub fn close(&mut self, socket: Socket) {
        let has_unread = self.table.peek(socket).is_some_and(|session| session.incoming.unread > 0);
        self.close_with(socket, if has_unread { Sockets::abort } else { Sockets::close });
    }

    /// Closes a socket, dropping what is queued and resetting its peer.
    pub fn abort(&mut self, socket: Socket) {
        self.close_with(socket, Sockets::abort);
    }

    /// Runs the stack until there is an event, the time is up or the lcores are stopped.
    pub(super) fn drive(&mut self, timeout: Option<Duration>, filter: Option<Filter>) -> bool {
        let deadline = timeout.map(|timeout| self.core.after(timeout));
        let poll = &mut EmbeddedPoll { table: &mut self.table, filter };
        while !self.stopped.load(Relaxed) && !self.core.step(poll, deadline) {}
        !self.stopped.load(Relaxed)
    }

    /// Closes the sockets that the program has left open, and runs the stack until the hosts have
    /// released them all.
    pub(super) fn finish(mut self) {
        self.set_receive_limit(None);
        self.table.sockets().into_iter().for_each(|socket| self.close(socket));
        let begun = Instant::now();
        let mut has_warned = false;
        while self.table.len() > 0 {
            if begun.elapsed() > self.config.drain {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(
                        "reset {} sockets that were still closing; a longer `drain` would wait for them",
                        self.table.len()
                    );
                }
                self.core
                    .hosts
                    .iter_mut()
                    .for_each(|host| host.abort_closing(|tag| tag.0 & EMBEDDED_TAG != 0));
            }
            self.table.events = Default::default();
            let poll = &mut EmbeddedPoll { table: &mut self.table, filter: None };
            self.core.step(poll, Some(self.core.after(DRAIN_STEP)));
        }
    }

    fn open(
        &mut self,
        host: &str,
        protocol: Protocol,
        defers_port: bool,
        set_up: impl FnOnce(&mut dyn Sockets, SocketId, &mut Session) -> Result<(), Errno>,
    ) -> io::Result<Socket> {
        let (host, unbound) = (host_index(self.config, host)?, SocketAddr::from(([0; 4], 0)));
        let socket = self.table.insert(Session::new(host, unbound)).ok_or(Errno::NOBUFS)?;
        let (session, host) =
            (self.table.get(socket).ok_or(Errno::NOBUFS)?, &mut self.core.hosts[host]);
        let options = Options { defers_port, ..self.options };
        let id = *session.id.insert(host.open(protocol, socket.tag(), OWNER, &options));
        set_up(host, id, session).inspect_err(|_| self.abort(socket))?;
        Ok(socket)
    }

    #[inline]
    fn queue(
        &mut self,
        socket: Socket,
        add: impl FnOnce(&mut Session) -> Result<(), Errno>,
    ) -> io::Result<()> {
        let session = self.table.open(socket).ok_or(Errno::BADF)?;
        add(session)?;
        self.core.hosts[session.host].wake(session.id.ok_or(Errno::BADF)?);
        Ok(())
    }

    fn close_with(&mut self, socket: Socket, how: fn(&mut fastsock_protocols::Host, SocketId)) {
        if let Some(session) = self.table.get(socket)
            && let Some(id) = session.id.take()
        {
            how(&mut self.core.hosts[session.host], id);
        }
    }
}

impl fmt::Debug for Lcore<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Lcore").field("index", &self.index()).finish_non_exhaustive()
    }
}
