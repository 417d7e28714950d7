//! A host: an isolated set of ports, routes and sockets. It does no I/O and reads no clock.

mod input;
mod ping;
mod reconfigure;
mod router;

use std::net::SocketAddr;
use std::sync::Arc;

use fastsock_session::{DatagramInfo, Errno, Membership, Options, Protocol, TcpInfo};

use self::input::Transports;
use crate::acl::Filters;
use crate::boundary::device::Device;
use crate::boundary::sessions::{Security, Sessions, SocketId, Sockets, Stream, Tag};
use crate::demux::bindings::Bindings;
use crate::demux::handoff::Handoff;
use crate::demux::slab::protocol_of;
use crate::forward::Forwarder;
use crate::host_config::HostConfig;
use crate::memory::Budget;
use crate::net::memory_device::QueuedFrame;
use crate::net::multicast::Multicast;
use crate::net::reassembly::Reassembly;
use crate::net::{Io, Net};
use crate::summary::{SocketBrief, SocketCursor, SocketSummary, Unfinished};
use crate::tcp::{Intent, Phase, Tcp};
use crate::tls::{self, Tls};
use crate::udp::Udp;
use crate::util::time::Instant;

/// One lcore's instance of a host. See [`crate::boundary::device`] for how a loop drives it.
pub struct Host {
    net: Net,
    /// The ingress ACLs.
    filters: Filters,
    forwarder: Forwarder,
    transports: Transports,
    tls: Tls,
    budget: Budget,
    /// The loopback frames that are being received.
    looped: Vec<QueuedFrame>,
}

/// What one lcore needs to build its copy of a host. The copies share their port bindings and
/// listeners.
pub struct HostCopy {
    config: HostConfig,
    lcore: usize,
    lcores: usize,
    bindings: (Bindings, Bindings),
    multicast: Multicast,
    tls_listeners: Arc<tls::Listeners>,
    budget: Budget,
}

impl HostCopy {
    pub fn all(config: &HostConfig, lcores: usize) -> impl Iterator<Item = Self> {
        let tls_listeners = Arc::<tls::Listeners>::default();
        let budget = Budget::new(config.limits.connection_memory);
        let [tcp, udp] = [(); 2].map(|()| Bindings::for_lcores(lcores, config.rss.clone()));
        let bindings = tcp.zip(udp);
        let shares = bindings.zip(Multicast::for_lcores(lcores));
        shares.enumerate().map(move |(lcore, (bindings, multicast))| Self {
            config: config.clone(),
            lcore,
            lcores,
            bindings,
            multicast,
            tls_listeners: tls_listeners.clone(),
            budget: budget.clone(),
        })
    }
}

impl From<HostCopy> for Host {
    fn from(copy: HostCopy) -> Self {
        let HostCopy {
            config,
            lcore,
            lcores,
            bindings: (tcp, udp),
            multicast,
            tls_listeners,
            budget,
        } = copy;
        let transports = Transports {
            tcp: Tcp::new(config.tcp, tcp, budget.clone()),
            udp: Udp::new(udp),
            reassembly: Reassembly::new(config.limits.reassemblies),
            handoffs: (0..lcores).map(|_| Handoff::default()).collect(),
            linearized: Vec::new(),
        };
        let mut net = Net::new(&config, lcore, multicast);
        net.cache_updates = (lcores > 1).then(Vec::new);
        let (forwarder, tls) =
            (Forwarder::new(&net.routes), Tls::new(tls_listeners, budget.clone()));
        Self {
            filters: Filters::default(),
            forwarder,
            net,
            transports,
            tls,
            budget,
            looped: Vec::new(),
        }
    }
}

impl Host {
    /// Creates a host that runs on a single lcore.
    pub fn new(config: &HostConfig) -> Self {
        HostCopy::all(config, 1).next().expect("there is a copy for each lcore").into()
    }

    /// Takes every frame out of `burst`. Replies mostly wait for [`Host::poll`].
    pub fn receive<D: Device>(
        &mut self,
        now: Instant,
        port: u16,
        burst: &mut Vec<D::Frame>,
        device: &mut D,
        sessions: &mut impl Sessions,
    ) {
        let mut own = Vec::new();
        self.admit(now, port, burst, &mut own, device);
        self.deliver(now, port, &mut own, device, sessions);
    }

    /// The second half of [`Host::receive`]: takes the frames that [`Host::admit`] has kept.
    pub fn deliver<D: Device>(
        &mut self,
        now: Instant,
        port: u16,
        burst: &mut Vec<D::Frame>,
        device: &mut D,
        sessions: &mut impl Sessions,
    ) {
        let io = &mut Io { now, net: &mut self.net, device };
        self.transports.receive_burst(io, &mut self.tls.over(sessions), Some(port), burst);
        io.device.free(burst);
    }

    /// The frames that wait to go to other lcores' copies, by lcore.
    pub fn handoffs(&mut self) -> impl Iterator<Item = (usize, &mut Handoff)> {
        self.transports.handoffs.iter_mut().enumerate().filter(|(_, frames)| !frames.is_empty())
    }

    pub fn take_handoff(
        &mut self,
        now: Instant,
        frames: &Handoff,
        device: &mut impl Device,
        sessions: &mut impl Sessions,
    ) {
        let io = &mut Io { now, net: &mut self.net, device };
        self.transports.receive_handoff(io, &mut self.tls.over(sessions), frames);
    }

    /// Runs timers and sends, for a bounded time. Returns whether it did anything.
    pub fn poll<D: Device>(
        &mut self,
        now: Instant,
        device: &mut D,
        sessions: &mut impl Sessions,
    ) -> bool {
        let io = &mut Io { now, net: &mut self.net, device };
        let mut worked =
            self.transports.receive_looped(io, &mut self.tls.over(sessions), &mut self.looped);
        self.transports.reassembly.expire(now, &mut io.net.counters);
        worked |= io.poll_neighbors() | io.poll_multicast();
        worked |= self.tls.poll(now, &mut self.transports.tcp, sessions, &mut io.net.counters);
        worked |= self.transports.tcp.poll(io, &mut self.tls.over(sessions));
        if !self.transports.udp.poll(io, sessions) {
            return worked;
        }
        // As on Linux, sending a datagram to this host delivers it, and then any error that it causes.
        for _ in 0..2 {
            self.transports.receive_looped(io, &mut self.tls.over(sessions), &mut self.looped);
        }
        true
    }

    /// Sets the time before sessions call in, so that `tcp_info` is up to date.
    pub fn set_time(&mut self, now: Instant) {
        self.transports.tcp.set_time(now);
    }

    /// When to poll next if no frame or call comes. It is in the past while work is waiting.
    pub fn next_deadline(&self) -> Option<Instant> {
        let Transports { tcp, udp, reassembly, .. } = &self.transports;
        if udp.has_work() || !self.net.loopback.frames.is_empty() {
            return Some(Instant::ZERO);
        }
        let deadline = tcp.deadline().min(reassembly.deadline()).min(self.net.neighbors.deadline());
        let deadline = deadline.min(self.tls.deadline()).min(self.net.multicast.deadline());
        (deadline != Instant::NEVER).then_some(deadline)
    }

    /// Every counter, including those that are zero.
    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.net.counters.iter()
    }

    pub fn sockets(&self) -> impl Iterator<Item = SocketSummary> {
        let mut cursor = SocketCursor::default();
        std::iter::from_fn(move || self.next_sockets(&mut cursor, |_| true)).flatten()
    }

    /// The number of connections that this lcore has put in an accept queue.
    pub fn accepts(&self) -> u64 {
        self.transports.tcp.accepts()
    }

    /// Those of the next few sockets that `keep` accepts, or `None` after the last. The host may run
    /// between two calls. A socket that exists throughout is then seen once, or twice if it enters
    /// TIME-WAIT.
    pub fn next_sockets(
        &self,
        cursor: &mut SocketCursor,
        mut keep: impl FnMut(&SocketBrief) -> bool,
    ) -> Option<Vec<SocketSummary>> {
        let mut kept = |mut sockets: Vec<SocketSummary>| {
            sockets.retain(|socket| keep(&socket.brief()));
            sockets
        };
        let Transports { tcp, udp, .. } = &self.transports;
        let (page, next) = match *cursor {
            SocketCursor::Tcp(page) => (
                tcp.summaries(&self.net, page, keep).map(|it| (it, SocketCursor::Tcp(page + 1))),
                SocketCursor::TimeWait(None),
            ),
            SocketCursor::TimeWait(mut serial) => (
                tcp.time_wait_summaries(&mut serial)
                    .map(|it| (kept(it), SocketCursor::TimeWait(serial))),
                SocketCursor::Udp(0),
            ),
            SocketCursor::Udp(page) => {
                *cursor = SocketCursor::Udp(page + 1);
                return udp.summaries(page).map(kept);
            }
        };
        let (sockets, next) = page.unwrap_or((Vec::new(), next));
        *cursor = next;
        Some(sockets)
    }

    /// Aborts the closed sockets whose tags `is_selected` accepts, so that they release their
    /// queues now.
    pub fn abort_closing(&mut self, is_selected: impl Fn(Tag) -> bool) {
        self.transports.tcp.abort_closing(&is_selected);
        self.transports.udp.abort_closing(&is_selected);
    }

    /// The bytes that count against `limits.connection_memory`, on all lcores together.
    pub fn connection_memory(&self) -> usize {
        self.budget.used()
    }

    /// The first step of stopping: no connection is made or accepted from now on.
    pub fn begin_drain(&mut self) {
        self.transports.tcp.enter_phase(Phase::Draining);
    }

    pub fn unfinished(&self, sessions: &mut impl Sessions) -> Unfinished {
        let mut all = self
            .transports
            .tcp
            .unfinished(|tag| sessions.stream(tag).queued() + self.tls.unacknowledged(tag));
        all.sending += u64::from(self.transports.udp.has_work());
        all
    }

    /// The last step of stopping: the next polls reset every connection.
    pub fn reset_all(&mut self) {
        self.transports.tcp.enter_phase(Phase::Resetting);
    }

    fn close_or_abort(&mut self, socket: SocketId, intent: Intent) {
        match protocol_of(socket) {
            Protocol::Tcp if self.tls.intercept(socket, intent) => {}
            Protocol::Tcp => self.transports.tcp.end(socket, intent),
            Protocol::Udp => {
                self.transports.udp.close(&mut self.net, socket, intent == Intent::Abort)
            }
        }
    }
}

impl Sockets for Host {
    fn open(&mut self, protocol: Protocol, tag: Tag, owner: u32, options: &Options) -> SocketId {
        match protocol {
            Protocol::Tcp => self.transports.tcp.open(tag, owner, options),
            Protocol::Udp => self.transports.udp.open(tag, owner, options),
        }
    }

    fn set_options(&mut self, socket: SocketId, options: &Options) {
        match protocol_of(socket) {
            Protocol::Tcp => self.transports.tcp.set_options(socket, options),
            Protocol::Udp => self.transports.udp.set_options(socket, options),
        }
    }

    fn bind(&mut self, socket: SocketId, local: SocketAddr) -> Result<SocketAddr, Errno> {
        match protocol_of(socket) {
            Protocol::Tcp => self.transports.tcp.bind(&self.net, socket, local),
            Protocol::Udp => self.transports.udp.bind(&self.net, socket, local),
        }
    }

    fn listen(&mut self, socket: SocketId) -> Result<(), Errno> {
        match protocol_of(socket) {
            Protocol::Tcp => self.transports.tcp.listen(socket),
            Protocol::Udp => Err(Errno::OPNOTSUPP),
        }
    }

    fn connect(&mut self, socket: SocketId, remote: SocketAddr) -> Result<SocketAddr, Errno> {
        match protocol_of(socket) {
            Protocol::Tcp => self.transports.tcp.connect(&mut self.net, socket, remote),
            Protocol::Udp => self.transports.udp.connect(&self.net, socket, remote),
        }
    }

    fn secure(&mut self, socket: SocketId, security: Security) {
        if let Some(tag) = self.transports.tcp.tag(socket) {
            self.tls.secure(socket, tag, security);
        }
    }

    fn disconnect(&mut self, socket: SocketId) -> Result<SocketAddr, Errno> {
        match protocol_of(socket) {
            Protocol::Tcp => Err(Errno::OPNOTSUPP),
            Protocol::Udp => self.transports.udp.disconnect(socket),
        }
    }

    #[inline]
    fn wake(&mut self, socket: SocketId) {
        match protocol_of(socket) {
            Protocol::Tcp if self.tls.intercept(socket, Intent::Use) => {}
            Protocol::Tcp => self.transports.tcp.wake(socket),
            Protocol::Udp => self.transports.udp.wake(socket),
        }
    }

    fn push(&mut self, socket: SocketId) {
        self.transports.tcp.push(socket);
    }

    fn join(&mut self, socket: SocketId, membership: Membership) -> Result<(), Errno> {
        self.transports.udp.join(&mut self.net, socket, membership)
    }

    fn leave(&mut self, socket: SocketId, membership: Membership) -> Result<(), Errno> {
        self.transports.udp.leave(&mut self.net, socket, membership)
    }

    fn path_mtu(&mut self, socket: SocketId, info: &DatagramInfo) -> Result<u32, Errno> {
        let Transports { tcp, udp, .. } = &self.transports;
        udp.path_mtu(tcp.now(), &mut self.net, socket, info)
    }

    fn shutdown_write(&mut self, socket: SocketId) {
        if !self.tls.intercept(socket, Intent::Finish) {
            self.transports.tcp.end(socket, Intent::Finish);
        }
    }

    fn close(&mut self, socket: SocketId) {
        self.close_or_abort(socket, Intent::Close);
    }

    fn abort(&mut self, socket: SocketId) {
        self.close_or_abort(socket, Intent::Abort);
    }

    fn tcp_info(&self, socket: SocketId) -> TcpInfo {
        self.transports.tcp.info(socket)
    }
}
