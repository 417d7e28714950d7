//! The seam between a host's protocols and the sessions above them.
//!
//! Calls down ([`Sockets`]) only record what is wanted; frames and calls up ([`Sessions`]) follow
//! in the host's next poll. So neither side is ever re-entered. IPv4 addresses are always in
//! their own form here, never mapped.

mod security;
mod streams;

use std::net::SocketAddr;

use fastsock_session::{DatagramInfo, Errno, Options, Protocol, TcpInfo};

pub(crate) use self::security::Role;
pub use self::security::Security;
pub use self::streams::OneOf;
pub use crate::util::checksum::Sum;

/// A host's name for a socket, valid from `open` or `accepted` until `close` or `abort`.
/// Later calls with it do nothing, or fail with `EBADF`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SocketId(pub u64);

/// The sessions' name for a socket, valid from `open` or `accepted` until [`Event::Released`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tag(pub u64);

/// What a host does for sessions. Errors are those that Linux gives.
pub trait Sockets {
    /// `owner` is a uid: only sockets of one owner may share a port.
    fn open(&mut self, protocol: Protocol, tag: Tag, owner: u32, options: &Options) -> SocketId;

    fn set_options(&mut self, socket: SocketId, options: &Options);

    /// Port 0 picks one. `::` covers IPv4 too, unless `v6_only`. Returns the address bound.
    fn bind(&mut self, socket: SocketId, local: SocketAddr) -> Result<SocketAddr, Errno>;

    /// The socket is already bound. Connections inherit its options.
    fn listen(&mut self, socket: SocketId) -> Result<(), Errno>;

    /// Binds if need be, and returns the local address. TCP goes on to report
    /// [`Event::Connected`] or [`Event::Failed`]; UDP only fixes its peer, and may do so again.
    fn connect(&mut self, socket: SocketId, remote: SocketAddr) -> Result<SocketAddr, Errno>;

    /// Puts TLS on a TCP socket, straight before its `listen` or after its `connect`. Queues then hold
    /// plaintext, and [`Event::Connected`] waits for the handshake.
    fn secure(&mut self, socket: SocketId, security: Security);

    /// Makes a UDP socket forget its peer. Returns the local address that remains.
    fn disconnect(&mut self, socket: SocketId) -> Result<SocketAddr, Errno>;

    /// There is something new to send, or room to deliver.
    fn wake(&mut self, socket: SocketId);

    /// Sends a FIN after what is queued.
    fn shutdown_write(&mut self, socket: SocketId);

    /// Gives the socket up. What is queued is still sent; data that arrives, or that has arrived
    /// and was not delivered, draws a reset. A listener's port is free at once.
    fn close(&mut self, socket: SocketId);

    /// Gives the socket up, dropping what is queued and resetting the peer.
    fn abort(&mut self, socket: SocketId);

    fn tcp_info(&self, socket: SocketId) -> TcpInfo;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// An outgoing connection is established.
    Connected,
    /// The peer's FIN came, and all before it has been delivered.
    PeerFinished,
    /// The peer has acknowledged our FIN, and so all our data.
    SendFinished,
    /// For TCP the connection is over, and what came before the failure has been delivered. For
    /// UDP it is an ICMP error on a connected socket, which lives on.
    Failed(Errno),
    /// Follows `close` or `abort`, exactly once, as soon as the queues are no longer needed.
    Released,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Send,
    Receive,
}

/// A connection's two byte queues.
///
/// TCP receives by `write_ahead` and `publish`, and keeps bytes in the send queue until they are
/// acknowledged. TLS has buffers of its own, and receives by `deliver`.
pub trait Stream {
    /// Bytes that the program has written and that are not yet consumed. Only `consume` makes
    /// this smaller.
    fn queued(&mut self) -> usize;

    /// Fills `into` with the queued bytes from `offset` on. They must be there.
    fn peek(&mut self, offset: usize, into: &mut [u8]);

    /// `peek`, and the checksum of the bytes.
    fn peek_summing(&mut self, offset: usize, into: &mut [u8]) -> Sum {
        self.peek(offset, into);
        Sum::of(into)
    }

    fn consume(&mut self, count: usize);

    /// Hands bytes to the program and returns how many fitted. After a short count, `wake` is
    /// called once there is room.
    fn deliver(&mut self, bytes: &[u8]) -> usize;

    /// Stores bytes `offset` beyond what the program can see, even past the queue's capacity, and
    /// returns their checksum. `None` if memory has run out.
    fn write_ahead(&mut self, offset: usize, bytes: &[u8]) -> Option<Sum>;

    /// Lets the program see the next `count` bytes written ahead. Those beyond may be dropped,
    /// unless `keeps_rest`.
    fn publish(&mut self, count: usize, keeps_rest: bool);

    /// Bytes that the program can see and has not read.
    fn unread(&mut self) -> usize;

    /// Has `wake` called once there are fewer than `unread`.
    fn await_reader(&mut self, unread: usize);

    fn capacity(&mut self, queue: Queue) -> usize;

    /// Raises a queue's capacity, unless the program has chosen it.
    fn grow(&mut self, queue: Queue, capacity: usize);

    /// Whether the program's other sockets may soon need the memory that the send queue holds.
    fn is_send_memory_scarce(&mut self) -> bool {
        false
    }
}

/// What sessions do for a host.
pub trait Sessions {
    fn stream(&mut self, tag: Tag) -> impl Stream;

    /// Whether the listener's backlog can take one more connection.
    fn can_accept(&mut self, listener: Tag) -> bool;

    /// A handshake has completed. `None` means that no session could be made: reset the peer.
    fn accepted(
        &mut self,
        listener: Tag,
        socket: SocketId,
        local: SocketAddr,
        remote: SocketAddr,
    ) -> Option<Tag>;

    fn event(&mut self, tag: Tag, event: Event);

    /// Returns false if the socket's queue is full.
    fn deliver_datagram(&mut self, tag: Tag, info: &DatagramInfo, payload: &[u8]) -> bool;

    /// Moves the next datagram to send into `payload`, which holds 65,535 bytes, and returns its
    /// length. The socket is bound by then, and the destination is always given.
    fn next_datagram(&mut self, tag: Tag, payload: &mut [u8]) -> Option<(DatagramInfo, usize)>;
}
