//! Sending and receiving on a UDP session. Each datagram is a header and a payload in the queue.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use zerocopy::IntoBytes;

use super::send_queue::Amount;
use super::{CallError, Flags, Handle};
use crate::control::Prefix;
use crate::shared::{Cursor, DatagramHeader, Fifo, MAX_DATAGRAM, Opt, Sink, Source, kind};
use crate::{DatagramInfo, Errno, Protocol};

const MAX_IPV4_DATAGRAM: usize = 65_507;
/// How long a change to a socket waits for its queued datagrams to be sent. The limit matters only
/// if the port is stuck.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

pub struct Datagram {
    pub info: DatagramInfo,
    /// The datagram's full length, which may be more than `copied`.
    pub len: usize,
    pub copied: usize,
}

impl Handle {
    /// The addresses, hop limit and traffic class for a datagram to `remote`, from the socket's
    /// current options.
    pub fn datagram_to(&self, remote: SocketAddr) -> DatagramInfo {
        let (hop_limit, traffic_class) = self.options().marks(remote.is_ipv6());
        let local = Ipv4Addr::UNSPECIFIED.into();
        DatagramInfo { remote, local, port: None, hop_limit, traffic_class }
    }

    /// Queues one datagram. `info` comes from [`Self::datagram_to`], and the caller may have
    /// changed it.
    pub fn send_datagram(
        &self,
        payload: &mut (impl Source + ?Sized),
        info: &DatagramInfo,
        flags: Flags,
    ) -> Result<usize, CallError> {
        let len = payload.remaining();
        self.check_datagram(info.remote, len)?;
        self.check_source(info)?;
        if !self.is_bound() {
            self.ensure_bound()?;
        }
        let attachment = self.attachment();
        let (header, size) = (DatagramHeader::new(info, len as u16), DatagramHeader::SIZE + len);
        self.retry_blocking(flags.dont_wait, Opt::SendTimeout, || {
            if attachment.has_died() {
                self.prompt_reopen()?;
                return Err(Errno::NETDOWN.into());
            }
            self.take_error().map_or(Ok(()), Err)?;
            if self.is(kind::WRITE_SHUT) {
                return Err(Errno::PIPE.into());
            }
            let record = &mut (header.as_bytes(), &mut *payload);
            self.enqueue(self.lock_send_queue()?, record, Amount::Exactly(size))?;
            Ok(len)
        })
    }

    /// Receives one datagram. Returns `None` if reading has been shut down.
    pub fn receive_datagram(
        &self,
        sink: &mut (impl Sink + ?Sized),
        flags: Flags,
    ) -> Result<Option<Datagram>, CallError> {
        let fifo = self.receive_fifo();
        self.retry_taking(flags.dont_wait, || {
            self.check_daemon()?;
            self.take_error().map_or(Ok(()), Err)?;
            let _lock = self.lock(&self.slot().own.receive_lock)?;
            let Some((header, payload)) = first_header(fifo)? else {
                let may_wait = !flags.dont_wait && !self.is_nonblocking();
                return if may_wait && self.is(kind::READ_SHUT) {
                    Ok(None)
                } else if may_wait && self.kernel_half().is_set() {
                    // Another thread has just added a kernel half, so the caller must wait on both
                    // halves.
                    Err(CallError::Restart)
                } else {
                    Err(CallError::AGAIN)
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
        let first = _lock.as_ref().ok().and_then(|_| first_header(self.receive_fifo()).ok()?);
        first.map_or(0, |(header, _)| header.payload_len())
    }

    /// Waits until the queued datagrams have been sent, so that a change of option or peer does not
    /// affect them.
    pub(super) fn flush_datagrams(&self) {
        let unsent = self.send_fifo();
        if self.protocol() == Protocol::Udp && !unsent.is_empty() {
            let has_ended = || unsent.is_empty() || self.attachment().is_dead();
            let mut flushed = || has_ended().then_some(()).ok_or(CallError::AGAIN);
            let _ = self.block(Some(FLUSH_LIMIT), false, &mut flushed);
        }
    }

    fn check_source(&self, info: &DatagramInfo) -> Result<(), Errno> {
        let is_named = !info.local.is_unspecified();
        let source = if is_named { info.local } else { self.local_address()?.ip() };
        if source.is_unspecified() {
            return Ok(());
        }
        let is_ours = || source.is_loopback() || self.attachment().owns(source);
        // A reply may give as its source the multicast or broadcast address that the request was
        // sent to.
        let is_group = || source.is_multicast() || self.is_broadcast(source);
        match source {
            _ if source.is_ipv4() != info.remote.is_ipv4() => Err(Errno::NETUNREACH),
            _ if !is_named || is_ours() || is_group() => Ok(()),
            IpAddr::V4(_) => Err(Errno::NETUNREACH),
            IpAddr::V6(_) => Err(Errno::INVAL),
        }
    }

    fn is_broadcast(&self, address: IpAddr) -> bool {
        let mut prefixes = self.attachment().prefixes();
        address == Ipv4Addr::BROADCAST
            || prefixes.any(|prefix| broadcast_address(prefix) == Some(address))
    }

    /// Makes the checks that Linux makes in `sendto`. The stack sends the datagram later, too late
    /// to fail the call.
    fn check_datagram(&self, to: SocketAddr, len: usize) -> Result<(), Errno> {
        if len > if to.is_ipv4() { MAX_IPV4_DATAGRAM } else { MAX_DATAGRAM } {
            return Err(Errno::MSGSIZE);
        }
        if to.port() == 0 {
            return Err(Errno::INVAL);
        }
        self.check_route(to.ip())?;
        if self.is_broadcast(to.ip()) && !self.options().is_on(Opt::Broadcast) {
            Err(Errno::ACCESS)
        } else {
            Ok(())
        }
    }
}

fn broadcast_address(prefix: &Prefix) -> Option<IpAddr> {
    match prefix.address() {
        // RFC 3021: a /31 has no broadcast address.
        IpAddr::V4(own) if prefix.length < 31 => {
            Some(Ipv4Addr::from_bits(own.to_bits() | u32::MAX >> prefix.length).into())
        }
        _ => None,
    }
}

/// The first datagram's header, and where its payload starts.
fn first_header(fifo: Fifo) -> Result<Option<(DatagramHeader, Cursor)>, Errno> {
    let (head, mut header) = (fifo.head(), DatagramHeader::default());
    if fifo.len_from(head) < DatagramHeader::SIZE {
        return Ok(None);
    }
    let payload = fifo.read(head, DatagramHeader::SIZE, &mut header.as_mut_bytes());
    let is_mapped = payload.since(head) == DatagramHeader::SIZE;
    let is_mapped = is_mapped && fifo.can_reach(payload, header.payload_len());
    if is_mapped { Ok(Some((header, payload))) } else { Err(Errno::NOMEM) }
}
