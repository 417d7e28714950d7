//! The boundary between a host's protocols and the ports below them.
//!
//! A loop drives a `Host` like this; ports are counted from 0 in the order of its config.
//!
//! ```text
//! Host::new(&HostConfig) -> Host
//! host.receive(now, port: u16, burst: &mut Vec<D::Frame>, &mut device, &mut sessions)
//!     // takes every frame out of `burst`; replies mostly wait for `poll`
//! host.poll(now, &mut device, &mut sessions) -> bool
//!     // timers and sending, bounded; true if it did anything. Flush the device afterwards
//! host.next_deadline() -> Option<Instant>
//!     // when to poll next if no frame or call comes; in the past while work is waiting
//! host.counters() -> impl Iterator<Item = (&'static str, u64)>    // all of them, zeros too
//! host.sockets() -> impl Iterator<Item = SocketSummary>
//! ```
//!
//! A turn serves the sessions and receives before it polls, so that ACKs piggyback on replies.

use std::net::IpAddr;

use fearless_simd::Simd;

pub use super::heads::{GROUP, Heads};

/// An owned Ethernet frame, without its FCS. Dropping it frees it.
pub trait Frame {
    /// The first buffer, which is the whole frame unless it is a chain.
    fn head(&self) -> &[u8];

    fn head_mut(&mut self) -> &mut [u8];

    /// The buffers after the first.
    fn tail(&self) -> impl Iterator<Item = &[u8]>;

    #[inline]
    fn is_chain(&self) -> bool {
        self.tail().next().is_some()
    }

    /// The length of all the buffers together.
    #[inline]
    fn total_len(&self) -> usize {
        self.head().len() + self.tail().map(<[u8]>::len).sum::<usize>()
    }

    /// [`Self::head_mut`] of several frames at once.
    #[inline(always)]
    fn heads<S: Simd>(simd: S, frames: &mut [Self; GROUP]) -> Heads<'_, S>
    where
        Self: Sized,
    {
        Heads::one_by_one(simd, frames)
    }

    /// The checksums that the port has verified on a received frame.
    fn verified(&self) -> Verified;

    /// Asks the port for a transmit offload. The host asks only for what the port's [`Offloads`]
    /// offer.
    fn request(&mut self, offload: TransmitOffload);
}

/// The total length of a burst or a queue. None is long enough to overflow 32 bits, which add in fewer
/// instructions.
#[inline]
pub fn total_bytes(frames: &[impl Frame]) -> u64 {
    frames.iter().map(|frame| frame.total_len() as u32).sum::<u32>().into()
}

/// The transmit side of a host's ports.
pub trait Device {
    type Frame: Frame;

    /// An empty frame, or `None` when buffers have run out.
    fn allocate(&mut self, port: u16) -> Option<Self::Frame>;

    /// Extends `frame` by 1 to `wanted` bytes, and returns them for the caller to fill. It uses all
    /// the room in the last buffer, and chains another buffer when that is full. The first buffer
    /// holds at least 256 bytes, enough for every header. `wanted` must not be 0. Returns `None` if
    /// buffers have run out.
    fn append<'f>(&mut self, frame: &'f mut Self::Frame, wanted: usize) -> Option<&'f mut [u8]>;

    /// `allocate` and the first `append` in one.
    #[inline]
    fn allocate_with(&mut self, port: u16, wanted: usize) -> Option<Self::Frame> {
        let mut frame = self.allocate(port)?;
        self.append(&mut frame, wanted)?;
        Some(frame)
    }

    /// How many more frames `send` can take for this port without dropping one. TCP waits while
    /// this is small, and tries again at each poll.
    fn room(&mut self, port: u16) -> usize;

    /// Queues a frame. If there is no room, the device drops the frame and counts it.
    fn send(&mut self, port: u16, frame: Self::Frame);

    /// Sends all of `frames`, leaving the vector empty. `bytes` is their total length.
    fn send_all(&mut self, port: u16, frames: &mut Vec<Self::Frame>, bytes: u64) {
        debug_assert_eq!(bytes, total_bytes(frames));
        frames.drain(..).for_each(|frame| self.send(port, frame));
    }

    /// Frees all of `frames`. A pool may do that faster in bulk.
    fn free(&mut self, frames: &mut Vec<Self::Frame>) {
        frames.clear();
    }

    /// Names every multicast group that a port must now receive, the most important first. A port
    /// that receives all multicast has nothing to do.
    fn set_groups(&mut self, _port: u16, _groups: impl Iterator<Item = IpAddr>) {}
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verified {
    pub ipv4_header: bool,
    /// The TCP or UDP checksum.
    pub transport: bool,
}

/// The transmit offloads that a port offers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortOffloads {
    pub ipv4: Offloads,
    pub ipv6: Offloads,
}

impl From<Offloads> for PortOffloads {
    fn from(both: Offloads) -> Self {
        Self { ipv4: both, ipv6: both }
    }
}

/// The transmit offloads that a port offers for one IP version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offloads {
    pub tcp_checksum: bool,
    pub udp_checksum: bool,
    /// TSO, on chains of up to 64 KiB. Used only together with `tcp_checksum`.
    pub tcp_segmentation: bool,
    /// The port refuses to cut segments that are smaller than this.
    pub min_segment_size: u16,
}

impl Offloads {
    pub fn has_checksum(&self) -> bool {
        self.tcp_checksum || self.udp_checksum
    }

    /// Whether the port can cut a TCP payload into segments of this size.
    #[inline]
    pub fn can_segment(&self, size: usize) -> bool {
        self.tcp_checksum && self.tcp_segmentation && size >= self.min_segment_size.into()
    }
}

/// The offloads requested for one frame, prepared as DPDK expects. The Ethernet header is 14 bytes.
///
/// The transport checksum field holds the pseudo-header's sum, which leaves out the length when
/// `segment_size` is set. An IPv4 header's checksum is complete, unless `segment_size` is set: then
/// it is zero and the port must fill it in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransmitOffload {
    pub protocol: fastsock_session::Protocol,
    pub ipv6: bool,
    pub ip_header_len: u8,
    pub transport_header_len: u8,
    /// If set, the port splits the TCP payload into segments of this size (TSO).
    pub segment_size: Option<u16>,
}
