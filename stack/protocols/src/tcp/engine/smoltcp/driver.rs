//! Passes segments into and out of smoltcp's sockets.
//!
//! All sockets share one interface. Addresses and checksums are handled outside smoltcp, so it sees
//! the same pair of IPv4 addresses on every connection.

use std::net::Ipv4Addr;

use smoltcp::iface::{Config, Interface};
use smoltcp::wire::{HardwareAddress, TcpPacket};

use super::device::{HEADERS, OneShotDevice};
use super::pool::Pool;
use super::socket::SingleSocket;
use crate::memory::Budget;
use crate::net::ip::{self, IPV4_HEADER};
use crate::tcp::copy_buffer::CopyBuffer;
use crate::tcp::io::MAX_BURST;
use crate::tcp::segment::{Header, Seq};
use crate::util::time::Instant;

const LOCAL: (Ipv4Addr, u16) = (Ipv4Addr::new(192, 0, 2, 1), 1);
const REMOTE: (Ipv4Addr, u16) = (Ipv4Addr::new(192, 0, 2, 2), 2);
/// Nanoseconds in one of smoltcp's microseconds. Its clock runs five times too fast, which brings
/// its minimum retransmission timeout from a second down to Linux's 200 ms.
const NANOS_PER_TICK: u64 = 200;

/// A segment that smoltcp has sent, in its own sequence numbers.
#[derive(Default)]
pub(crate) struct Released {
    pub seq: Seq,
    pub bytes: usize,
    pub fin: bool,
}

pub(crate) struct Driver {
    pub pool: Pool,
    interface: Interface,
    outbox: CopyBuffer,
}

impl Driver {
    pub(crate) fn new(budget: Budget) -> Self {
        let mut device = OneShotDevice::new(None, &mut []);
        let config = Config::new(HardwareAddress::Ip);
        let mut interface = Interface::new(config, &mut device, smoltcp::time::Instant::ZERO);
        interface.set_any_ip(true);
        Self { pool: Pool::new(budget), interface, outbox: CopyBuffer::new(HEADERS, MAX_BURST) }
    }

    /// Makes a new or reused socket send its SYN, and returns the SYN's sequence number.
    #[inline]
    pub(crate) fn connect(&mut self, single: &mut SingleSocket, now: Instant) -> Seq {
        let socket = single.get_mut();
        socket.abort();
        let connecting = socket.connect(self.interface.context(), REMOTE, LOCAL);
        debug_assert!(connecting.is_ok(), "the socket is closed and the addresses are fixed");
        self.egress(single, now).unwrap_or_default().seq
    }

    /// Gives the socket a segment, and returns its immediate answer. The headers are written over
    /// what precedes `payload_at` in `buffer`.
    #[inline(always)]
    pub(crate) fn ingress(
        &mut self,
        single: &mut SingleSocket,
        now: Instant,
        header: &Header,
        buffer: &mut [u8],
        payload_at: usize,
    ) -> Option<Header> {
        let packet = &mut buffer[payload_at - IPV4_HEADER - header.len()..];
        let [high, low] = (packet.len() as u16).to_be_bytes();
        let (source, destination) = (REMOTE.0.octets(), LOCAL.0.octets());
        let words = [[0x45, 0, high, low], [0; 4], [64, ip::TCP, 0, 0], source, destination];
        packet[..IPV4_HEADER].copy_from_slice(words.as_flattened());
        header.write(&mut packet[IPV4_HEADER..], REMOTE.1, LOCAL.1);
        let mut device = OneShotDevice::new(Some(packet), self.outbox.bytes());
        self.interface.poll_ingress_single(clock(now), &mut device, &mut single.set);
        let (segment, mut answer) = (device.emitted()?, Header::default());
        answer.parse(segment).map(|_| answer)
    }

    /// Lets the socket send one segment, of up to [`MAX_BURST`] bytes.
    #[inline(always)]
    pub(crate) fn egress(&mut self, single: &mut SingleSocket, now: Instant) -> Option<Released> {
        let mut device = OneShotDevice::new(None, self.outbox.bytes());
        self.interface.poll_egress(clock(now), &mut device, &mut single.set);
        let segment = TcpPacket::new_unchecked(device.emitted()?);
        let seq = Seq(segment.seq_number().0 as u32);
        let (fin, header_len) = (segment.fin(), usize::from(segment.header_len()));
        Some(Released { seq, bytes: segment.into_inner().len() - header_len, fin })
    }

    /// When the socket next needs a call to `egress`.
    #[inline]
    pub(crate) fn deadline(&mut self, single: &SingleSocket, now: Instant) -> Instant {
        let ticks = self.interface.poll_at(clock(now), &single.set).map(|at| at.total_micros());
        ticks.map_or(Instant::NEVER, |ticks| Instant::from_nanos(ticks as u64 * NANOS_PER_TICK))
    }
}

fn clock(now: Instant) -> smoltcp::time::Instant {
    smoltcp::time::Instant::from_micros((now.as_nanos() / NANOS_PER_TICK) as i64)
}
