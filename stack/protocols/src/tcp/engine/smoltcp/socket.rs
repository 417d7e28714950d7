//! One smoltcp socket with its rings.
#![allow(unsafe_code)]

use smoltcp::iface::{SocketHandle, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{Socket, SocketBuffer};

use crate::host_config::TcpConfig;
use crate::memory::{Budget, Charge, Mapping, Need};
use crate::tcp::segment::Seq;

const MIN_RING: u32 = 8 << 10;
const MAX_RING: u32 = 64 << 20;
/// The memory that a socket takes besides its rings: smoltcp's state, and the kernel's for the
/// mapping.
const OVERHEAD: usize = 6 << 10;
/// Bytes that are mapped for each byte of page table.
const PAGE_TABLE_RATIO: usize = 512;

/// The sizes of a socket's two rings, in bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rings {
    pub send: usize,
    pub receive: usize,
}

impl Rings {
    /// A movable socket is given no data. Its receive ring only keeps its window open.
    pub(crate) const MOVABLE: Self = Self { send: TcpConfig::SMOLTCP_BUFFER as usize, receive: 16 };

    /// Rounds the sizes up to powers of two, so that the pool can reuse more sockets.
    pub(crate) fn holding(send: u32, receive: u32) -> Self {
        let size = |bytes: u32| bytes.clamp(MIN_RING, MAX_RING).next_power_of_two() as usize;
        Self { send: size(send), receive: size(receive) }
    }
}

/// smoltcp scans a whole socket set for each segment, so every socket has a set of its own.
///
/// The rings are in an anonymous mapping. Its pages take memory only once they are written, and
/// return to the system when it is dropped. The send ring is never written, and the receive ring
/// only for out-of-order data.
pub(crate) struct SingleSocket {
    /// Borrows from `memory`, so it must be declared, and dropped, first.
    pub set: SocketSet<'static>,
    handle: SocketHandle,
    pub rings: Rings,
    /// The last ACK that the socket was given, in its own sequence numbers.
    pub snd_una: Seq,
    /// The receive ring may have been written, and is charged in full.
    pub is_ring_used: bool,
    /// It is boxed, since each connection moves the socket out of the pool and back.
    memory: Box<(Charge, Mapping)>,
}

impl SingleSocket {
    /// `None` if the budget or the system has no room for it.
    pub(crate) fn new(rings: Rings, budget: &Budget, need: Need) -> Option<Self> {
        let length = rings.send + rings.receive;
        let charge = budget.try_charge(OVERHEAD + length / PAGE_TABLE_RATIO, need)?;
        let memory = Mapping::new(length)?;
        // SAFETY: this is the only reference to the mapping. Only `set` holds it, which this module's
        // callers never move a socket out of, and which is dropped before the mapping.
        let bytes = unsafe { std::slice::from_raw_parts_mut(memory.start(), length) };
        let (send, receive) = bytes.split_at_mut(rings.send);
        let mut socket = Socket::new(SocketBuffer::new(receive), SocketBuffer::new(send));
        // The control block decides when to send and when to acknowledge.
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        let mut set = SocketSet::new(vec![SocketStorage::EMPTY]);
        let handle = set.add(socket);
        let (snd_una, is_ring_used) = Default::default();
        Some(Self { set, handle, rings, snd_una, is_ring_used, memory: Box::new((charge, memory)) })
    }

    #[inline]
    pub(crate) fn get(&self) -> &Socket<'static> {
        self.set.get(self.handle)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut Socket<'static> {
        self.set.get_mut(self.handle)
    }

    /// Charges the receive ring to the budget on first use. Returns whether it may be written.
    pub(crate) fn charge_receive_ring(&mut self) -> bool {
        self.is_ring_used =
            self.is_ring_used || self.memory.0.try_add(self.rings.receive, Need::Speed);
        self.is_ring_used
    }
}
