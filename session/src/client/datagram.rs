//! Sending and receiving on a UDP session. Each datagram is a header and a payload in the queue.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use zerocopy::IntoBytes;

use super::{Flags, Handle};
use crate::control::Prefix;
use crate::shared::{
    Cursor, DatagramHeader, Fifo, MAX_DATAGRAM, Opt, SharedPool, Sink, Source, kind,
};
use crate::{DatagramInfo, Errno};

const MAX_IPV4_DATAGRAM: usize = 65_507;

pub struct Datagram {
    pub info: DatagramInfo,
    /// Its whole length, which may be more than was copied.
    pub len: usize,
    pub copied: usize,
}

impl Handle {
    /// Fields of `info` that are unspecified or 0 are left to the socket.
    pub fn send_datagram(
        &self,
        payload: &mut (impl Source + ?Sized),
        info: &DatagramInfo,
        flags: Flags,
    ) -> Result<usize, Errno> {
        let len = payload.remaining();
        self.check_datagram(info.remote, len)?;
        if !self.is_bound() {
            self.ensure_bound()?;
        }
        let (attachment, id) = (self.attachment(), self.id());
        let (header, size) = (DatagramHeader::new(info, len as u16), DatagramHeader::SIZE + len);
        self.persist(flags.dont_wait, Opt::SendTimeout, || {
            self.take_error().map_or(Ok(()), Err)?;
            if self.is(kind::WRITE_SHUT) {
                return Err(Errno::PIPE);
            }
            let lock = self.lock(&self.slot().own.send_lock);
            // As on Linux, the last datagram may overfill the buffer.
            let capacity = self.options().capacity(Opt::SendBuffer);
            self.send_room(|queued| queued < capacity).ok_or(Errno::AGAIN)?;
            let mut chunks = SharedPool::source(&attachment.segment, attachment.me(), id);
            let record = &mut (header.as_bytes(), &mut *payload);
            let written = attachment.segment.send_fifo(id).write(&mut chunks, record, size, size);
            drop(lock);
            attachment.notify(id);
            (written == size).then_some(len).ok_or(Errno::NOBUFS)
        })
    }

    /// `None` means that reading has been shut down.
    pub fn receive_datagram(
        &self,
        sink: &mut (impl Sink + ?Sized),
        flags: Flags,
    ) -> Result<Option<Datagram>, Errno> {
        let fifo = self.attachment().segment.receive_fifo(self.id());
        self.persist(flags.dont_wait, Opt::ReceiveTimeout, || {
            self.take_error().map_or(Ok(()), Err)?;
            let _lock = self.lock(&self.slot().own.receive_lock);
            let Some((header, payload)) = first_header(fifo) else {
                let may_wait = !flags.dont_wait && !self.is_nonblocking();
                return if may_wait && self.is(kind::READ_SHUT) {
                    Ok(None)
                } else {
                    Err(Errno::AGAIN)
                };
            };
            let len = header.payload_len();
            let end = fifo.read(payload, len, sink);
            let copied = end.since(payload);
            if !flags.peek {
                fifo.consume_to(fifo.skip(end, len - copied));
            }
            Ok(Some(Datagram { info: header.info(), len, copied }))
        })
    }

    pub(super) fn next_datagram_len(&self) -> usize {
        let _lock = self.lock(&self.slot().own.receive_lock);
        let first = first_header(self.attachment().segment.receive_fifo(self.id()));
        first.map_or(0, |(header, _)| header.payload_len())
    }

    /// The stack sends later, so what Linux refuses at once is checked here.
    fn check_datagram(&self, to: SocketAddr, len: usize) -> Result<(), Errno> {
        if len > if to.is_ipv4() { MAX_IPV4_DATAGRAM } else { MAX_DATAGRAM } {
            return Err(Errno::MSGSIZE);
        }
        if to.port() == 0 {
            return Err(Errno::INVAL);
        }
        self.check_route(to.ip())?;
        let is_broadcast = to.ip() == Ipv4Addr::BROADCAST
            || self
                .attachment()
                .prefixes()
                .any(|prefix| broadcast_address(prefix) == Some(to.ip()));
        if is_broadcast && !self.options().is_on(Opt::Broadcast) {
            Err(Errno::ACCESS)
        } else {
            Ok(())
        }
    }
}

fn broadcast_address(prefix: &Prefix) -> Option<IpAddr> {
    match prefix.address() {
        // RFC 3021: a /31 has no broadcast address.
        IpAddr::V4(own) if prefix.is_own == 1 && prefix.length < 31 => {
            Some(Ipv4Addr::from_bits(own.to_bits() | u32::MAX >> prefix.length).into())
        }
        _ => None,
    }
}

/// The first datagram's header, and where its payload starts.
fn first_header(fifo: Fifo) -> Option<(DatagramHeader, Cursor)> {
    let (head, mut header) = (fifo.head(), DatagramHeader::default());
    (fifo.len_from(head) >= DatagramHeader::SIZE).then(|| {
        let payload = fifo.read(head, DatagramHeader::SIZE, &mut header.as_mut_bytes());
        (header, payload)
    })
}
