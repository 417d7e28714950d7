//! Accepting on UDP: a bound socket creates a connected socket for each peer that sends to it.
//!
//! A peer's first datagrams are in the listener's queue, mixed with those of other peers. They are
//! copied out and marked as taken, and are removed when they reach the head of the queue. So the
//! listener is readable exactly when a new peer is waiting.

use std::collections::{HashSet, VecDeque};
use std::net::SocketAddr;

use zerocopy::IntoBytes;

use super::{CallError, Handle, Socket};
use crate::shared::{Command, Cursor, DatagramHeader, Fifo, Opt};
use crate::{DatagramInfo, Errno};

/// The accept state of a UDP listener. The listener must have `ReusePort` set, and must not be read
/// in any other way.
#[derive(Default)]
pub struct PeerListener {
    /// The queue positions of the datagrams that have already been given to a peer's socket.
    taken: HashSet<u32>,
}

pub struct Peer {
    pub socket: Socket,
    pub address: SocketAddr,
    /// The datagrams that arrived before the socket existed. They precede everything in its queue.
    pub early: VecDeque<Vec<u8>>,
}

struct Queued {
    start: Cursor,
    info: DatagramInfo,
    payload: Cursor,
    end: Cursor,
}

impl PeerListener {
    pub fn accept(&mut self, listener: &Handle) -> Result<Peer, CallError> {
        let fifo = listener.receive_fifo();
        let first = listener.retry_blocking(false, Opt::ReceiveTimeout, || {
            listener.check_daemon()?;
            listener.take_error().map_or(Ok(()), Err)?;
            queued(fifo).next().map(|first| first.info).ok_or(CallError::AGAIN)
        })?;
        // From here on the host gives the peer's datagrams to the new socket.
        let socket = connect_to_peer(listener, &first);
        let _lock = listener.attachment().lock_patiently(&listener.slot().own.receive_lock)?;
        let mut early = VecDeque::new();
        let is_from_peer =
            |it: &Queued| (it.info.remote, it.info.local) == (first.remote, first.local);
        for datagram in queued(fifo).filter(is_from_peer) {
            if self.taken.insert(datagram.start.position) {
                let mut payload = vec![0; datagram.end.since(datagram.payload)];
                fifo.read(datagram.payload, payload.len(), &mut &mut payload[..]);
                early.push_back(payload);
            }
        }
        let finished = queued(fifo).take_while(|it| self.taken.remove(&it.start.position)).last();
        finished.inspect(|last| fifo.consume_to(last.end));
        Ok(Peer { socket: socket?, address: first.remote, early })
    }

    /// The number of peers that are waiting to be accepted.
    pub fn backlog(&self, listener: &Handle) -> usize {
        let all = queued(listener.receive_fifo());
        let waiting = all.filter(|it| !self.taken.contains(&it.start.position));
        waiting.map(|it| it.info.remote).collect::<HashSet<_>>().len()
    }
}

fn connect_to_peer(listener: &Handle, first: &DatagramInfo) -> Result<Socket, Errno> {
    let attachment = listener.attachment();
    let socket = listener.open_like(attachment)?;
    let mut local = listener.local_address()?;
    // Reply from the address that the peer sent to, unless that is a multicast or broadcast
    // address.
    if attachment.owns(first.local) || first.local.is_loopback() {
        local.set_ip(first.local);
    }
    socket.slot().local.store(local);
    socket.command(Command::BindAndConnect, Some(first.remote), || ())?;
    Ok(socket)
}

/// The datagrams that are in the queue now.
fn queued(fifo: Fifo) -> impl Iterator<Item = Queued> {
    let (head, len) = (fifo.head(), fifo.len());
    let mut start = head;
    std::iter::from_fn(move || {
        let mut header = DatagramHeader::default();
        (start.since(head) < len && fifo.can_reach(start, 1)).then(|| {
            let payload = fifo.read(start, DatagramHeader::SIZE, &mut header.as_mut_bytes());
            let end = fifo.skip(payload, header.payload_len());
            Queued { start: std::mem::replace(&mut start, end), info: header.info(), payload, end }
        })
    })
}
