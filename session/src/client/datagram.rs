//! Sending and receiving on a UDP session. Each datagram is a header and a payload in the queue.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use zerocopy::IntoBytes;

use super::send_queue::Amount;
use super::{CallError, Flags, Handle};
use crate::control::Prefix;
use crate::shared::{Cursor, DatagramHeader, Fifo, MAX_DATAGRAM, Opt, Sink, Source, kind, status};
use crate::{DatagramInfo, Errno, MtuDiscovery, Protocol, SendRules};

const MAX_IPV4_DATAGRAM: usize = 65_507;
/// How long a change to a socket waits for its queued datagrams to be sent. The limit matters only
/// if the port is stuck.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

pub struct Datagram {
    pub info: DatagramInfo,
    /// The datagram's full length, which may be more than `copied`.
    pub len: usize,
    pub copied: usize,
    /// When it arrived, in nanoseconds since 1970, or 0 if nobody had asked by then.
    pub time: u64,
    /// How many datagrams the socket had dropped by then.
    pub drops: u32,
    /// If `UDP_GRO` has joined several datagrams, the size of each but the last.
    pub segment_size: Option<usize>,
}

impl Handle {
    /// How the socket's current options have a datagram to `remote` sent.
    #[inline]
    pub fn datagram_to(&self, remote: SocketAddr) -> DatagramInfo {
        let (options, is_ipv6) = (self.options(), remote.is_ipv6());
        let by_family = |v4, v6| if is_ipv6 { options.get(v6) } else { options.get(v4) };
        let (hop_limit, traffic_class) = options.marks(is_ipv6);
        let mut rules = SendRules {
            discovery: MtuDiscovery::numbered(by_family(Opt::MtuDiscovery, Opt::MtuDiscovery6)),
            segment_size: options.get(Opt::SegmentSize) as u16,
            ..SendRules::default()
        };
        rules.ask_for_timestamps(options.get(Opt::Timestamping) as u32);
        if is_ipv6 {
            rules.mtu = options.get(Opt::Mtu6).try_into().unwrap_or(0);
            if options.is_on(Opt::DontFragment6) {
                rules.discovery = rules.discovery.without_fragments();
            }
        }
        let interface = options.egress(remote.ip());
        let mut info =
            DatagramInfo { interface, hop_limit, traffic_class, rules, ..DatagramInfo::to(remote) };
        if remote.ip().is_multicast() {
            info.hop_limit = by_family(Opt::MulticastTtl, Opt::MulticastHops) as u8;
            info.rules.skips_loopback = by_family(Opt::MulticastLoop, Opt::MulticastLoop6) == 0;
            if !is_ipv6 && !self.is(kind::NAMED) {
                info.local = Ipv4Addr::from(options.get(Opt::MulticastSource).to_ne_bytes()).into();
            }
        }
        info
    }

    /// The peer of a connected UDP socket. Unlike `remote_address`, it may have port 0.
    #[inline]
    pub fn default_destination(&self) -> Result<SocketAddr, Errno> {
        let is_connected = self.status() & status::CONNECTED != 0;
        is_connected.then(|| self.slot().remote.load()).ok_or(Errno::DESTADDRREQ)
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
        self.check_datagram(info, len)?;
        self.ensure_bound()?;
        let mut info = *info;
        if info.rules.timestamps != 0
            && self.options().get(Opt::Timestamping) as u32 & libc::SOF_TIMESTAMPING_OPT_ID != 0
        {
            info.rules.timestamp_key = self.slot().own.serial.load(Relaxed);
        }
        if info.rules.segment_size == 0 {
            self.check_size(&info, len)?;
            let header = DatagramHeader::new(&info, len as u16);
            self.enqueue_datagrams(&mut (header.as_bytes(), payload), flags)?;
        } else {
            self.send_segments(payload, &info, flags)?;
        }
        if info.rules.timestamps != 0 {
            self.slot().own.serial.fetch_add(1, Relaxed);
        }
        if self.queues_errors(info.remote) && info.remote.ip().is_loopback() {
            // On Linux, the error of a datagram to loopback is queued before the send returns.
            self.flush_datagrams();
            self.sync_with_stack();
        }
        Ok(len)
    }

    /// Queues all of `records`, which are headers and payloads, or none.
    #[inline]
    pub(super) fn enqueue_datagrams(
        &self,
        records: &mut impl Source,
        flags: Flags,
    ) -> Result<(), CallError> {
        let (attachment, size) = (self.attachment(), records.remaining());
        self.retry_blocking(flags.dont_wait, Opt::SendTimeout, || {
            if attachment.has_died() {
                self.prompt_reopen()?;
                return Err(Errno::NETDOWN.into());
            }
            self.take_error().map_or(Ok(()), Err)?;
            if self.is(kind::WRITE_SHUT) {
                return Err(Errno::PIPE.into());
            }
            self.enqueue(self.lock_send_queue()?, records, Amount::Exactly(size))?;
            Ok(())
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
            let Some((header, payload)) = header_at(fifo, fifo.head())? else {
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
            let (info, DatagramHeader { time, drops, .. }) = (header.info(), header);
            let mut datagram = Datagram { info, len, copied, time, drops, segment_size: None };
            // As on Linux, `SIOCGSTAMP` leaves out a time that a control message gives.
            if !self.options().is_on(Opt::Timestamp) && !self.options().is_on(Opt::TimestampNs) {
                self.slot().own.last_arrival.store(time.max(1), Relaxed);
            }
            if !flags.peek {
                let mut end = fifo.skip(end, len - copied);
                if self.options().is_on(Opt::JoinsDatagrams) {
                    end = super::udp_offload::join(fifo, end, &mut datagram, sink);
                }
                fifo.consume_to(end);
            }
            Ok(Some(datagram))
        })
    }

    /// What `SIOCGSTAMP` reports: when the last datagram that was read arrived, in nanoseconds since
    /// 1970. As on Linux, the first call turns timestamps on.
    pub fn last_arrival(&self) -> Result<u64, Errno> {
        self.options().set(Opt::TimestampIoctl, 1)?;
        let last = &self.slot().own.last_arrival;
        let _ = last.compare_exchange(1, crate::wall_clock(), Relaxed, Relaxed);
        Some(last.load(Relaxed)).filter(|&time| time != 0).ok_or(Errno::NOENT)
    }

    pub(super) fn next_datagram_len(&self) -> usize {
        let _lock = self.lock(&self.slot().own.receive_lock);
        let fifo = self.receive_fifo();
        let first = _lock.as_ref().ok().and_then(|_| header_at(fifo, fifo.head()).ok()?);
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
        if !is_named && !self.is(kind::NAMED) {
            return Ok(());
        }
        let source = if is_named { info.local } else { self.local_address()?.ip() };
        let is_ours = || match source {
            IpAddr::V6(source) if source.is_unicast_link_local() => true,
            _ => source.is_loopback() || self.attachment().owns(source),
        };
        // A reply may give as its source the multicast or broadcast address that the request was
        // sent to.
        let is_group = || source.is_multicast() || self.is_broadcast(source);
        match source {
            IpAddr::V4(_) if info.remote.is_ipv6() => Err(Errno::AFNOSUPPORT),
            IpAddr::V6(_) if info.remote.is_ipv4() => Err(Errno::NETUNREACH),
            _ if is_ours() || is_group() => Ok(()),
            IpAddr::V4(_) => Err(Errno::NETUNREACH),
            IpAddr::V6(_) => Err(Errno::INVAL),
        }
    }

    /// Whether `address` is the limited broadcast address, or that of one of the host's subnets.
    pub fn is_broadcast(&self, address: IpAddr) -> bool {
        let mut prefixes = self.attachment().prefixes();
        address == Ipv4Addr::BROADCAST
            || prefixes.any(|prefix| broadcast_address(prefix) == Some(address))
    }

    /// Makes the checks that Linux makes in `sendto`. The stack sends the datagram later, too late
    /// to fail the call.
    #[inline]
    pub(super) fn check_datagram(&self, info: &DatagramInfo, len: usize) -> Result<(), Errno> {
        let to = info.remote;
        if len > if to.is_ipv4() { MAX_IPV4_DATAGRAM } else { MAX_DATAGRAM } {
            return Err(self.refuse_oversized(info));
        }
        if to.is_ipv6() && self.default_destination().is_ok_and(|peer| peer.is_ipv4()) {
            return Err(Errno::AFNOSUPPORT);
        }
        if to.port() == 0 && self.default_destination() != Ok(to) {
            return Err(Errno::INVAL);
        }
        self.check_route(to.ip(), info.interface)?;
        if self.is_broadcast(to.ip()) && !self.options().is_on(Opt::Broadcast) {
            return Err(Errno::ACCESS);
        }
        self.check_source(info)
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

/// The header of the datagram at `head`, and where its payload starts.
pub(super) fn header_at(
    fifo: Fifo,
    head: Cursor,
) -> Result<Option<(DatagramHeader, Cursor)>, Errno> {
    let mut header = DatagramHeader::default();
    if fifo.len_from(head) < DatagramHeader::SIZE {
        return Ok(None);
    }
    let payload = fifo.read(head, DatagramHeader::SIZE, &mut header.as_mut_bytes());
    let is_mapped = payload.since(head) == DatagramHeader::SIZE;
    let is_mapped = is_mapped && fifo.can_reach(payload, header.payload_len());
    if is_mapped { Ok(Some((header, payload))) } else { Err(Errno::NOMEM) }
}
