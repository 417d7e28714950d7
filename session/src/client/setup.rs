//! Binding, listening, connecting, accepting and shutting down.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::stall::{self, ANSWER_TIMEOUT};
use super::{CallError, Handle, Socket};
use crate::control::errno_from;
use crate::prefetch::{Access, prefetch};
use crate::shared::{AcceptRecord, Command, Opt, SlotId, kind, request, status};
use crate::{Errno, Interface, Protocol, TcpInfo, TcpState};

/// The number of bytes in each of a session's queues.
pub struct QueueLengths {
    /// For UDP, the size of the next datagram.
    pub readable: usize,
    pub unsent: usize,
    /// All that the receive queue holds, with the datagrams' headers.
    pub received: usize,
    /// The number of datagrams that found the receive queue full.
    pub drops: u32,
}

impl Handle {
    pub fn bind(&self, local: SocketAddr) -> Result<(), Errno> {
        if self.is_bound() {
            return Err(Errno::INVAL);
        }
        self.claim_port(Command::Bind, Some(local))?;
        if local.ip().is_unspecified() {
            self.clear_kind(kind::NAMED)
        } else {
            self.set_kind(kind::NAMED)
        }
        Ok(())
    }

    pub fn listen(&self, backlog: i32) -> Result<(), Errno> {
        if self.protocol() == Protocol::Udp {
            return Err(Errno::OPNOTSUPP);
        }
        if self.has_peer() {
            return Err(Errno::INVAL);
        }
        self.ensure_bound()?;
        self.slot().app.backlog.store(backlog as u32, Relaxed);
        if self.is_dormant() { Ok(()) } else { self.claim_port(Command::Listen, None) }
    }

    /// Connects to `remote`. A non-blocking TCP socket returns `EINPROGRESS` without waiting for
    /// the lcore.
    pub fn connect(&self, remote: SocketAddr) -> Result<(), CallError> {
        if self.protocol() == Protocol::Udp {
            self.check_route(remote.ip(), self.options().egress(remote.ip()))?;
            self.flush_datagrams();
            return Ok(self.command(Command::Connect, Some(remote), || ())?);
        }
        if self.is_listening() || self.is(kind::ANNOUNCED) {
            return Err(Errno::ISCONN.into());
        }
        let is_first_call = !self.is(kind::DIALLED);
        if is_first_call {
            self.check_route(remote.ip(), self.options().bound_interface())?;
            if remote.is_ipv4() && self.is(kind::NAMED) && self.local_address()?.is_ipv6() {
                return Err(Errno::NETUNREACH.into());
            }
            let _lock = self.attachment().lock_patiently(&self.slot().own.command_lock)?;
            self.await_answer()?;
            // The flag comes first: once the peer has accepted, any thread may use the socket.
            self.set_kind(kind::DIALLED);
            self.issue(Command::Connect, Some(remote));
            if self.is_nonblocking() {
                return Err(Errno::INPROGRESS.into());
            }
        }
        match self.retry_blocking(false, Opt::SendTimeout, || Ok(self.connect_outcome()?)) {
            Err(CallError::AGAIN) => {
                Err(if is_first_call { Errno::INPROGRESS } else { Errno::ALREADY }.into())
            }
            done => done,
        }
    }

    /// Dissolves the association, as `connect` with `AF_UNSPEC` does.
    pub fn disconnect(&self) -> Result<(), Errno> {
        let was_listening = self.is_listening();
        if was_listening && self.is_dormant() {
            // No stack writes the status any more, and the next must not reopen the listener.
            self.slot().stack.status.fetch_and(!status::LISTENING, Release);
            return Ok(());
        }
        self.flush_datagrams();
        self.command(Command::Disconnect, None, || {
            if was_listening {
                while let Ok(Some(_)) = self.next_connection() {}
            } else if self.protocol() == Protocol::Tcp {
                let unread = self.receive_fifo();
                let _lock = self.lock(&self.slot().own.receive_lock);
                unread.consume_to(unread.tail());
            } else {
                // As on Linux, a UDP socket forgets its interface too.
                let _ = self.options().set(Opt::BoundInterface, 0);
                self.request(request::OPTIONS_CHANGED);
            }
            self.clear_kind(kind::DIALLED | kind::ANNOUNCED | kind::READ_SHUT | kind::WRITE_SHUT);
        })
    }

    /// Takes a connection from the accept queue. `reserve` runs first, so that no connection is
    /// lost if it fails.
    pub fn accept<T>(
        &self,
        dont_wait: bool,
        mut reserve: impl FnMut() -> Result<T, Errno>,
    ) -> Result<(Socket, T), CallError> {
        if self.protocol() == Protocol::Udp {
            return Err(Errno::OPNOTSUPP.into());
        }
        self.retry_taking(dont_wait, || {
            if !self.is_listening() {
                return Err(Errno::INVAL.into());
            }
            self.check_daemon()?;
            if self.receive_fifo().is_empty() {
                return Err(CallError::AGAIN);
            }
            self.expect_accept();
            let reserved = reserve()?;
            Ok((self.next_connection()?.ok_or(Errno::AGAIN)?, reserved))
        })
    }

    pub fn shutdown(&self, how: Shutdown) -> Result<(), Errno> {
        if self.is_listening() {
            return if how == Shutdown::Write { Ok(()) } else { self.disconnect() };
        }
        let is_connected = self.has_peer() && !self.has_ended();
        if !is_connected && self.protocol() == Protocol::Tcp {
            return Err(Errno::NOTCONN);
        }
        if is_connected && self.status() & status::CONNECTED == 0 {
            self.request(request::STOP_CONNECTING);
            self.sync_with_stack();
            if self.status() & status::CONNECTED == 0 {
                return Ok(());
            }
        }
        let (flags, mut requests) = match how {
            Shutdown::Read => (kind::READ_SHUT, 0),
            Shutdown::Write => (kind::WRITE_SHUT, request::SHUT_WRITE),
            Shutdown::Both => (kind::READ_SHUT | kind::WRITE_SHUT, request::SHUT_WRITE),
        };
        // The send lock ensures that no write is queued after the FIN. A stopped writer that keeps it
        // loses its write.
        let lock = self.lock_send_queue();
        self.set_kind(flags);
        drop(lock);
        if self.is(kind::READ_SHUT) && self.is(kind::WRITE_SHUT) {
            requests |= request::REFUSE_DATA;
        }
        self.request(requests | request::SIGNAL);
        if is_connected { Ok(()) } else { Err(Errno::NOTCONN) }
    }

    pub fn local_address(&self) -> Result<SocketAddr, Errno> {
        if self.is(kind::DIALLED) && !self.attachment().is_dead() {
            self.await_answer()?;
        }
        let is_named = self.status() & (status::BOUND | status::ADDRESSED) != 0;
        Ok(if is_named { self.slot().local.load() } else { self.wildcard() })
    }

    pub fn remote_address(&self) -> Result<SocketAddr, Errno> {
        let is_connected = self.status() & status::CONNECTED != 0 && !self.has_ended();
        // udp(7): a socket that is connected to port 0 has no peer.
        let peer = is_connected.then(|| self.slot().remote.load());
        peer.filter(|peer| peer.port() != 0).ok_or(Errno::NOTCONN)
    }

    /// The peer of an accepted connection, even if it has been reset since.
    pub fn accepted_from(&self) -> SocketAddr {
        self.slot().remote.load()
    }

    pub fn tcp_info(&self) -> Result<TcpInfo, Errno> {
        if !self.is_bound() || self.is_dormant() {
            let state = if self.is_listening() { TcpState::Listen } else { TcpState::Closed };
            return Ok(TcpInfo { state: state as u32, ..TcpInfo::default() });
        }
        self.exchange(Command::Describe, &())
    }

    pub fn queues(&self) -> QueueLengths {
        let readable = match self.protocol() {
            Protocol::Tcp => self.receive_fifo().len(),
            Protocol::Udp => self.next_datagram_len(),
        };
        let (unsent, received) = (self.send_fifo().len(), self.receive_fifo().len());
        QueueLengths { readable, unsent, received, drops: self.slot().drops.load(Relaxed) }
    }

    /// The unspecified address of the socket's family, with port 0.
    pub fn wildcard(&self) -> SocketAddr {
        let any: IpAddr = if self.is_ipv6() {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            Ipv4Addr::UNSPECIFIED.into()
        };
        SocketAddr::new(any, 0)
    }

    /// Gives the socket an ephemeral port, unless it has one.
    pub fn ensure_bound(&self) -> Result<(), Errno> {
        if self.is_bound() {
            Ok(())
        } else {
            self.claim_port(Command::TakePort, Some(self.wildcard()))
        }
    }

    /// Whether the socket can reach `to`, if its packets must leave by `interface`.
    #[inline]
    pub(super) fn check_route(&self, to: IpAddr, interface: Interface) -> Result<(), Errno> {
        let (attachment, options) = (self.attachment(), self.options());
        if to.is_ipv4() && self.is_ipv6() && options.is_on(Opt::V6Only) {
            return Err(Errno::NETUNREACH);
        }
        if !interface.is_any() {
            return attachment.has_interface(interface).then_some(()).ok_or(Errno::NODEV);
        }
        let is_reachable = match to {
            _ if to.is_loopback() || to.is_unspecified() => true,
            _ if to.is_multicast() || to == Ipv4Addr::BROADCAST => true,
            // ipv6(7): such an address means nothing without an interface.
            IpAddr::V6(to) if to.is_unicast_link_local() => return Err(Errno::INVAL),
            _ if options.is_on(Opt::DontRoute) => attachment.is_on_link(to),
            _ => attachment.routes(to),
        };
        is_reachable.then_some(()).ok_or(Errno::NETUNREACH)
    }

    /// Returns once the stack has served the requests made so far.
    pub(super) fn sync_with_stack(&self) {
        let _ = self.command(Command::Sync, None, || ());
    }

    /// Whether the connection has failed, or has ended in both directions.
    fn has_ended(&self) -> bool {
        const FINISHED: u32 = status::PEER_FINISHED | status::SEND_FINISHED;
        let status = self.status();
        status & status::FAILED != 0 || status & FINISHED == FINISHED
    }

    fn connect_outcome(&self) -> Result<(), Errno> {
        let status = self.status();
        if status & status::CONNECTED != 0 {
            self.set_kind(kind::ANNOUNCED);
            return Ok(());
        }
        if status & status::FAILED == 0 && !self.attachment().is_dead() {
            return Err(Errno::AGAIN);
        }
        let error = self.take_error().unwrap_or(Errno::CONNABORTED);
        self.disconnect()?;
        Err(error)
    }

    /// Prefetches the next connection's slot, which then arrives during the caller's system call.
    #[inline]
    fn expect_accept(&self) {
        let (queue, mut record) = (self.receive_fifo(), AcceptRecord::default());
        queue.read(queue.head(), size_of_val(&record), &mut record.as_mut_bytes());
        let slot = self.attachment().segment.try_slot(SlotId::new(record.slot as usize));
        if let Some(slot) = slot {
            slot.prefetch_for_holder();
            prefetch(&slot.remote, Access::Read);
        }
    }

    fn next_connection(&self) -> Result<Option<Socket>, Errno> {
        let (attachment, queue) = (self.attachment(), self.receive_fifo());
        let _lock = self.lock(&self.slot().own.receive_lock)?;
        while queue.len() >= size_of::<AcceptRecord>() {
            let (head, mut record) = (queue.head(), AcceptRecord::default());
            let after = queue.read(head, size_of_val(&record), &mut record.as_mut_bytes());
            let id = SlotId::new(record.slot as usize);
            let slot = attachment
                .segment
                .try_slot(id)
                .filter(|_| after.since(head) == size_of_val(&record));
            let is_current =
                slot.ok_or(Errno::NOMEM)?.stack.generation.load(Acquire) == record.generation;
            // Take the hold before removing the record, so that the session always has a holder.
            let socket = is_current.then(|| Socket::hold(attachment, id)).transpose()?;
            queue.consume_to(after);
            if let Some(socket) = socket {
                let family = if self.is_ipv6() { kind::IPV6 } else { 0 };
                socket.slot().own.begin(family | kind::DIALLED | kind::ANNOUNCED);
                return Ok(Some(socket));
            }
        }
        Ok(None)
    }

    /// Binds or listens, with one retry after `EADDRINUSE`. The port may belong to a socket whose
    /// close, or whose owner's death, the daemon has not yet processed.
    fn claim_port(&self, command: Command, address: Option<SocketAddr>) -> Result<(), Errno> {
        match self.command(command, address, || ()) {
            Err(Errno::ADDRINUSE) => {
                self.attachment().settle();
                self.command(command, address, || ())
            }
            done => done,
        }
    }

    /// Has the lcore carry out `command`, and waits for the answer. On success, runs `then` while
    /// the command lock is still held.
    pub(super) fn command<T>(
        &self,
        command: Command,
        address: Option<SocketAddr>,
        then: impl FnOnce() -> T,
    ) -> Result<T, Errno> {
        let _lock = self.attachment().lock_patiently(&self.slot().own.command_lock)?;
        self.issue_and_wait(command, address).map(|()| then())
    }

    /// Like `command`, for one whose argument and answer travel in the session's details.
    pub(super) fn exchange<T: FromBytes + IntoBytes>(
        &self,
        command: Command,
        argument: &(impl IntoBytes + Immutable),
    ) -> Result<T, Errno> {
        let exchange = &self.attachment().segment.details(self.id()).ok_or(Errno::NOMEM)?.exchange;
        let _lock = self.attachment().lock_patiently(&self.slot().own.command_lock)?;
        self.await_answer()?;
        exchange.store(argument);
        self.issue_and_wait(command, None).map(|()| exchange.load())
    }

    fn issue_and_wait(&self, command: Command, address: Option<SocketAddr>) -> Result<(), Errno> {
        self.await_answer()?;
        self.issue(command, address);
        self.await_answer()?;
        errno_from(self.slot().stack.command_errno.load(Relaxed).into()).map_or(Ok(()), Err)
    }

    /// The command before this one must have been answered.
    fn issue(&self, command: Command, address: Option<SocketAddr>) {
        let slot = self.slot();
        if let Some(address) = address {
            slot.argument.store(address);
        }
        slot.app.command.store(command as u16, Relaxed);
        slot.app.commands_issued.fetch_add(1, Release);
        self.notify();
    }

    fn await_answer(&self) -> Result<(), Errno> {
        let slot = self.slot();
        let mut answered = || match slot.stack.commands_done.load(Acquire) {
            _ if self.attachment().is_dead() => Err(Errno::NETDOWN.into()),
            done if done == slot.app.commands_issued.load(Acquire) => Ok(()),
            _ => Err(CallError::AGAIN),
        };
        let (mut outcome, mut began) = (answered(), None);
        while outcome == Err(CallError::AGAIN) {
            // The process that issued the command may have died before it notified the stack.
            began.inspect(|_| self.notify());
            let most = stall::next_wait(*began.get_or_insert_with(Instant::now), ANSWER_TIMEOUT)?;
            outcome = self.block(Some(most), false, &mut answered);
        }
        outcome.map_err(CallError::errno)
    }
}

impl Socket {
    /// Drops the socket. If that closes the session, first waits as long as `SO_LINGER` asks.
    pub fn close(self) {
        let seconds = self.options().get(Opt::Linger);
        if seconds > 0
            && self.is(kind::DIALLED)
            && self.queues().readable == 0
            && self.is_last_holder()
            && self.shutdown(Shutdown::Write).is_ok()
        {
            let mut acknowledged = || {
                let has_ended = self.status() & (status::SEND_FINISHED | status::FAILED) != 0;
                (has_ended || self.attachment().is_dead()).then_some(()).ok_or(CallError::AGAIN)
            };
            let timeout = Duration::from_secs(seconds.unsigned_abs().into());
            let _ = self.block(Some(timeout), true, &mut acknowledged);
        }
    }
}
