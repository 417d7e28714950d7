//! Getting segments into and out of smoltcp's sockets.
//!
//! smoltcp scans a whole socket set for each segment, so every connection has a set of its own,
//! and all share one interface. Addresses and checksums are dealt with outside, so to smoltcp every
//! connection is the same IPv4 one.

use std::net::Ipv4Addr;
use std::num::NonZeroUsize;

use fastsock_session::Congestion;
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet, SocketStorage};
use smoltcp::phy::{self, ChecksumCapabilities, Device, DeviceCapabilities, Medium};
use smoltcp::socket::tcp::{CongestionControl, Socket, SocketBuffer};
use smoltcp::wire::HardwareAddress;

use crate::net::ip::{self, IPV4_HEADER};
use crate::tcp::copy_buffer::CopyBuffer;
use crate::tcp::engine::MAX_RUN;
use crate::tcp::segment::{Header, MIN_HEADER};
use crate::time::Instant;

const LOCAL: (Ipv4Addr, u16) = (Ipv4Addr::new(192, 0, 2, 1), 1);
const REMOTE: (Ipv4Addr, u16) = (Ipv4Addr::new(192, 0, 2, 2), 2);
const HEADERS: usize = IPV4_HEADER + MIN_HEADER;
/// Nanoseconds in one of smoltcp's microseconds. Its clock runs five times fast, which brings its
/// least retransmission timeout from a second down to Linux's 200 ms.
const NANOS_PER_TICK: u64 = 200;
const MIN_BUFFER: u32 = 8 << 10;
const MAX_BUFFER: u32 = 64 << 20;
/// Buffer space that is kept for reuse. Only the pages that were used take memory.
const MAX_SPARE_BYTES: usize = 512 << 20;

/// The size of the ring that serves a request for `bytes`. Few sizes make for more reuse.
pub fn ring_size(bytes: u32) -> usize {
    bytes.clamp(MIN_BUFFER, MAX_BUFFER).next_power_of_two() as usize
}

/// One smoltcp socket, in a set of its own.
pub struct Solo {
    set: SocketSet<'static>,
    handle: SocketHandle,
}

impl Solo {
    fn new((receive, send): Sizes) -> Self {
        let ring = |size| SocketBuffer::new(vec![0; size]);
        let mut set = SocketSet::new(vec![SocketStorage::EMPTY]);
        let handle = set.add(Socket::new(ring(receive), ring(send)));
        Self { set, handle }
    }

    #[inline]
    pub fn get(&self) -> &Socket<'static> {
        self.set.get(self.handle)
    }

    #[inline]
    pub fn get_mut(&mut self) -> &mut Socket<'static> {
        self.set.get_mut(self.handle)
    }

    /// The new controller starts from the first window and, having missed the handshake, takes a
    /// segment for 1,024 bytes.
    #[cold]
    pub fn change_congestion(&mut self, congestion: Congestion) {
        self.get_mut().set_congestion_control(control(congestion));
    }
}

fn control(congestion: Congestion) -> CongestionControl {
    match congestion {
        Congestion::Cubic => CongestionControl::Cubic,
        Congestion::Reno => CongestionControl::Reno,
    }
}

/// Of the receive ring and the send ring.
type Sizes = (usize, usize);

pub struct Driver {
    interface: Interface,
    outbox: CopyBuffer,
    /// Whole sockets are pooled, since smoltcp does not give their rings back.
    spare: Vec<(Sizes, Vec<Solo>)>,
    spare_bytes: usize,
}

/// A segment that smoltcp has sent.
pub type Emitted<'a> = (Header, &'a [u8]);

impl Default for Driver {
    fn default() -> Self {
        let mut device = Hatch { inbound: None, outbox: &mut [], written: 0 };
        let config = Config::new(HardwareAddress::Ip);
        let mut interface = Interface::new(config, &mut device, smoltcp::time::Instant::ZERO);
        interface.set_any_ip(true);
        let outbox = CopyBuffer::new(HEADERS, MAX_RUN);
        Self { interface, outbox, spare: Vec::new(), spare_bytes: 0 }
    }
}

impl Driver {
    /// A socket that is about to send its SYN.
    pub fn open(&mut self, sizes: Sizes, congestion: Congestion) -> Solo {
        let pool = self.spare.iter_mut().find(|(pooled, _)| *pooled == sizes);
        let spare = pool.and_then(|(_, sockets)| sockets.pop());
        self.spare_bytes -= spare.as_ref().map_or(0, |_| sizes.0 + sizes.1);
        let mut solo = spare.unwrap_or_else(|| Solo::new(sizes));
        let socket = solo.get_mut();
        socket.abort();
        socket.set_ack_delay(None);
        socket.set_congestion_control(control(congestion));
        let connecting = socket.connect(self.interface.context(), REMOTE, LOCAL);
        debug_assert!(connecting.is_ok(), "the socket is closed and the addresses are fixed");
        solo
    }

    pub fn recycle(&mut self, solo: Solo) {
        let sizes = (solo.get().recv_capacity(), solo.get().send_capacity());
        if self.spare_bytes + sizes.0 + sizes.1 > MAX_SPARE_BYTES {
            return;
        }
        self.spare_bytes += sizes.0 + sizes.1;
        match self.spare.iter_mut().find(|(pooled, _)| *pooled == sizes) {
            Some((_, sockets)) => sockets.push(solo),
            None => self.spare.push((sizes, vec![solo])),
        }
    }

    /// Gives the socket a segment, and returns its immediate answer. The headers are written over
    /// what precedes `payload_at` in `buffer`.
    #[inline]
    pub fn ingress(
        &mut self,
        solo: &mut Solo,
        now: Instant,
        header: &Header,
        buffer: &mut [u8],
        payload_at: usize,
    ) -> Option<Emitted<'_>> {
        let packet = &mut buffer[payload_at - IPV4_HEADER - header.len()..];
        let [high, low] = (packet.len() as u16).to_be_bytes();
        let (source, destination) = (REMOTE.0.octets(), LOCAL.0.octets());
        let words = [[0x45, 0, high, low], [0; 4], [64, ip::TCP, 0, 0], source, destination];
        packet[..IPV4_HEADER].copy_from_slice(words.as_flattened());
        header.write(&mut packet[IPV4_HEADER..], REMOTE.1, LOCAL.1);
        let mut device = Hatch::new(Some(packet), self.outbox.bytes());
        self.interface.poll_ingress_single(clock(now), &mut device, &mut solo.set);
        device.emitted()
    }

    /// Lets the socket send one segment, of up to [`MAX_RUN`] bytes.
    #[inline]
    pub fn egress(&mut self, solo: &mut Solo, now: Instant) -> Option<Emitted<'_>> {
        let mut device = Hatch::new(None, self.outbox.bytes());
        self.interface.poll_egress(clock(now), &mut device, &mut solo.set);
        device.emitted()
    }

    /// When the socket next wants `egress`.
    #[inline]
    pub fn deadline(&mut self, solo: &Solo, now: Instant) -> Instant {
        let ticks = self.interface.poll_at(clock(now), &solo.set).map(|at| at.total_micros());
        ticks.map_or(Instant::NEVER, |ticks| Instant::from_nanos(ticks as u64 * NANOS_PER_TICK))
    }
}

fn clock(now: Instant) -> smoltcp::time::Instant {
    smoltcp::time::Instant::from_micros((now.as_nanos() / NANOS_PER_TICK) as i64)
}

/// A device for one call: at most a packet in and a packet out.
struct Hatch<'i, 'o> {
    inbound: Option<&'i [u8]>,
    outbox: &'o mut [u8],
    written: usize,
}

impl<'i, 'o> Hatch<'i, 'o> {
    fn new(inbound: Option<&'i [u8]>, outbox: &'o mut [u8]) -> Self {
        Self { inbound, outbox, written: 0 }
    }

    #[inline]
    fn emitted(self) -> Option<Emitted<'o>> {
        let segment = self.outbox.get(IPV4_HEADER..self.written)?;
        Header::parse(segment).map(|(header, length)| (header, &segment[length..]))
    }
}

struct Inbound<'a>(&'a [u8]);
struct Outbound<'a>(&'a mut [u8], &'a mut usize);

impl Device for Hatch<'_, '_> {
    type RxToken<'a>
        = Inbound<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Outbound<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Inbound<'_>, Outbound<'_>)> {
        Some((Inbound(self.inbound.take()?), Outbound(self.outbox, &mut self.written)))
    }

    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<Outbound<'_>> {
        Some(Outbound(self.outbox, &mut self.written))
    }

    #[inline]
    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = HEADERS + MAX_RUN;
        capabilities.checksum = ChecksumCapabilities::ignored();
        capabilities.segmentation.tcpv4 = NonZeroUsize::new(HEADERS + MAX_RUN);
        capabilities
    }
}

impl phy::RxToken for Inbound<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Outbound<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        *self.1 = length;
        write(&mut self.0[..length])
    }
}
