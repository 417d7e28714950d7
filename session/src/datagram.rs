//! What travels with a UDP payload, with an entry of the error queue, and with a multicast join.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Errno, Interface};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DatagramInfo {
    /// The sender of a received datagram, the destination of a sent one.
    pub remote: SocketAddr,
    /// Where a received datagram was addressed; for a sent one its source, or unspecified.
    pub local: IpAddr,
    /// Where a received datagram arrived, or where a sent one must leave.
    pub interface: Interface,
    /// The TTL or hop limit. On sending, 0 keeps a multicast within the host, and gives a unicast the
    /// default.
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub rules: SendRules,
}

impl DatagramInfo {
    /// A datagram from a socket that has no options set.
    #[inline]
    pub fn to(remote: SocketAddr) -> Self {
        Self {
            remote,
            local: Ipv4Addr::UNSPECIFIED.into(),
            interface: Interface::ANY,
            // ip(7): multicast stays on the link unless the program says otherwise.
            hop_limit: remote.ip().is_multicast().into(),
            traffic_class: 0,
            rules: SendRules::default(),
        }
    }

    /// The size of the IP packet that carries `payload` bytes.
    #[inline]
    pub fn packet_size(&self, payload: usize) -> usize {
        payload + if self.remote.is_ipv4() { 20 + 8 } else { 40 + 8 }
    }
}

/// How a datagram is sent. A received one has the defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SendRules {
    pub discovery: MtuDiscovery,
    /// `IPV6_MTU`: a limit below the path's own, or 0.
    pub mtu: u16,
    /// The host's own members of a multicast group get no copy.
    pub skips_loopback: bool,
    /// The `SOF_TIMESTAMPING_TX_*` flags of the timestamps to put in the error queue.
    pub timestamps: u16,
    /// The number by which those timestamps name the datagram.
    pub timestamp_key: u32,
    /// `UDP_SEGMENT`: the client cuts the payload into datagrams of this size, unless it is 0.
    pub segment_size: u16,
}

impl SendRules {
    /// Takes the flags of `SO_TIMESTAMPING` that ask for software timestamps of what is sent.
    #[inline]
    pub fn ask_for_timestamps(&mut self, flags: u32) {
        const SENDING: u32 = libc::SOF_TIMESTAMPING_TX_SOFTWARE | libc::SOF_TIMESTAMPING_TX_SCHED;
        self.timestamps = (flags & SENDING) as u16;
    }
}

/// The values of `IP_MTU_DISCOVER`, numbered as in ip(7).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MtuDiscovery {
    Dont,
    #[default]
    Want,
    Do,
    Probe,
    Interface,
    Omit,
}

impl MtuDiscovery {
    #[inline]
    pub fn numbered(number: i32) -> Self {
        let all = [Self::Dont, Self::Want, Self::Do, Self::Probe, Self::Interface, Self::Omit];
        all.get(number as usize).copied().unwrap_or_default()
    }

    /// Whether the host may fragment a datagram that is too long. If not, the send fails.
    #[inline]
    pub fn may_fragment(self) -> bool {
        matches!(self, Self::Dont | Self::Want | Self::Omit)
    }

    /// Whether the MTUs that routers have reported apply, and not only the port's.
    #[inline]
    pub fn uses_path_mtu(self) -> bool {
        matches!(self, Self::Dont | Self::Want | Self::Do)
    }

    /// The same mode with `IPV6_DONTFRAG` set.
    pub fn without_fragments(self) -> Self {
        if self.uses_path_mtu() { Self::Do } else { Self::Probe }
    }
}

/// An entry of a socket's error queue, laid out as Linux's `sock_extended_err`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ExtendedError {
    pub errno: u32,
    pub origin: u8,
    /// For an ICMP error, its type.
    pub kind: u8,
    pub code: u8,
    pub padding: u8,
    pub info: u32,
    pub data: u32,
}

impl ExtendedError {
    pub const LOCAL: u8 = 1;
    pub const ICMP: u8 = 2;
    pub const ICMP6: u8 = 3;
    pub const TIMESTAMPING: u8 = 4;
    pub const ZEROCOPY: u8 = 5;

    pub fn new(origin: u8, errno: Errno) -> Self {
        Self { errno: errno.raw_os_error().unsigned_abs(), origin, ..Self::default() }
    }

    pub fn is_icmp(&self) -> bool {
        matches!(self.origin, Self::ICMP | Self::ICMP6)
    }
}

/// An entry of the error queue, with the datagram that it concerns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueuedError {
    pub error: ExtendedError,
    /// The node that sent the ICMP error.
    pub offender: Option<IpAddr>,
    /// `remote` is the datagram's destination. For an ICMP error the rest describes that error.
    pub info: DatagramInfo,
}

/// One change to a socket's multicast source filter (RFC 3678 §4.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    /// With `ANY`, the route to the group chooses.
    pub interface: Interface,
    pub group: IpAddr,
    pub sources: Sources,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sources {
    /// The group, from every source.
    Any,
    /// The group, from this source among others that are named the same way.
    Only(IpAddr),
    /// Blocks a source of a group that was joined with `Any`.
    Except(IpAddr),
}

/// The most memberships, counting each source as one, of an application's sockets together.
pub const MAX_MEMBERSHIPS: usize = 1 << 14;
