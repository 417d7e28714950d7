//! Accepting on UDP: a bound socket makes a connected one for each peer that it hears from.
//!
//! A peer's first datagrams are in the listener's queue, among those of others. They are copied
//! out and marked, and leave the queue once they reach its head. So the listener is readable just
//! when a new peer waits.

use std::collections::{HashSet, VecDeque};
use std::net::SocketAddr;

use zerocopy::IntoBytes;

use super::{CallError, Handle, Socket};
use crate::shared::{Command, Cursor, DatagramHeader, Fifo, Opt};
use crate::{DatagramInfo, Errno, Protocol};

/// The listener needs `ReusePort`, and must be read in no other way.
#[derive(Default)]
pub struct PeerListener {
    /// The positions of queued datagrams that have been handed on.
    taken: HashSet<u32>,
}

pub struct Peer {
    pub socket: Socket,
    pub address: SocketAddr,
    /// What came before the socket was there. It precedes all in the socket's queue.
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
        let fifo = listener.attachment().segment.receive_fifo(listener.id());
        let first = listener.retry_blocking(false, Opt::ReceiveTimeout, || {
            listener.take_error().map_or(Ok(()), Err)?;
            queued(fifo).next().map(|first| first.info).ok_or(CallError::AGAIN)
        })?;
        // From here on the host gives the peer's datagrams to the new socket.
        let socket = connect_back(listener, &first);
        let _lock = listener.lock(&listener.slot().own.receive_lock);
        let mut early = VecDeque::new();
        let is_its = |it: &Queued| (it.info.remote, it.info.local) == (first.remote, first.local);
        for datagram in queued(fifo).filter(is_its) {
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

    /// How many peers wait.
    pub fn backlog(&self, listener: &Handle) -> usize {
        let all = queued(listener.attachment().segment.receive_fifo(listener.id()));
        let waiting = all.filter(|it| !self.taken.contains(&it.start.position));
        waiting.map(|it| it.info.remote).collect::<HashSet<_>>().len()
    }
}

fn connect_back(listener: &Handle, first: &DatagramInfo) -> Result<Socket, Errno> {
    let attachment = listener.attachment();
    let socket = Socket::open(attachment, Protocol::Udp, listener.is_ipv6())?;
    socket.options().inherit(listener.options());
    let mut local = listener.local_address()?;
    // Replies come from the address that the peer used, unless that is a group's.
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
        (start.since(head) < len).then(|| {
            let payload = fifo.read(start, DatagramHeader::SIZE, &mut header.as_mut_bytes());
            let end = fifo.skip(payload, header.payload_len());
            Queued { start: std::mem::replace(&mut start, end), info: header.info(), payload, end }
        })
    })
}
