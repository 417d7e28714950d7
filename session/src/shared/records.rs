//! Fixed-size values that travel in a slot or a queue.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::{
    DatagramInfo, ExtendedError, Interface, Membership, MtuDiscovery, QueuedError, SendRules,
    Sources,
};

/// The longest payload that the UDP length field allows.
pub const MAX_DATAGRAM: usize = 65_527;

/// IPv4 addresses are stored in their mapped form.
fn pack(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
        IpAddr::V6(v6) => v6.octets(),
    }
}

fn unpack(octets: [u8; 16]) -> IpAddr {
    Ipv6Addr::from(octets).to_canonical()
}

/// A socket address in shared memory. It is not atomic as a whole.
#[repr(C)]
pub struct AddressCell {
    address: [AtomicU32; 4],
    port: AtomicU32,
}

impl AddressCell {
    pub fn load(&self) -> SocketAddr {
        let words = self.address.each_ref().map(|word| word.load(Relaxed));
        SocketAddr::new(unpack(transmute!(words)), self.port.load(Relaxed) as u16)
    }

    pub fn store(&self, address: SocketAddr) {
        let words: [u32; 4] = transmute!(pack(address.ip()));
        self.address.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
        self.port.store(address.port().into(), Relaxed);
    }
}

/// An entry in an accept queue: a connection that is ready for `accept`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct AcceptRecord {
    pub slot: u64,
    pub generation: u64,
}

/// The header that precedes each datagram in a queue.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct DatagramHeader {
    remote: [u8; 16],
    local: [u8; 16],
    /// When a received datagram arrived, in nanoseconds since 1970, or 0 if nobody had asked.
    pub time: u64,
    /// How many datagrams the socket had dropped by then.
    pub drops: u32,
    interface: Interface,
    timestamp_key: u32,
    remote_port: u16,
    len: u16,
    mtu: u16,
    timestamps: u16,
    hop_limit: u8,
    traffic_class: u8,
    discovery: u8,
    skips_loopback: u8,
}

impl DatagramHeader {
    pub const SIZE: usize = size_of::<Self>();

    #[inline]
    pub fn new(info: &DatagramInfo, len: u16) -> Self {
        Self {
            remote: pack(info.remote.ip()),
            local: pack(info.local),
            time: 0,
            drops: 0,
            interface: info.interface,
            timestamp_key: info.rules.timestamp_key,
            remote_port: info.remote.port(),
            len,
            mtu: info.rules.mtu,
            timestamps: info.rules.timestamps,
            hop_limit: info.hop_limit,
            traffic_class: info.traffic_class,
            discovery: info.rules.discovery as u8,
            skips_loopback: info.rules.skips_loopback.into(),
        }
    }

    #[inline]
    pub fn payload_len(&self) -> usize {
        self.len.into()
    }

    #[inline]
    pub fn info(&self) -> DatagramInfo {
        DatagramInfo {
            remote: SocketAddr::new(unpack(self.remote), self.remote_port),
            local: unpack(self.local),
            interface: self.interface,
            hop_limit: self.hop_limit,
            traffic_class: self.traffic_class,
            rules: SendRules {
                discovery: MtuDiscovery::numbered(self.discovery.into()),
                mtu: self.mtu,
                skips_loopback: self.skips_loopback != 0,
                timestamps: self.timestamps,
                timestamp_key: self.timestamp_key,
                segment_size: 0,
            },
        }
    }
}

/// The header that precedes each entry of an error queue.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ErrorHeader {
    pub datagram: DatagramHeader,
    error: ExtendedError,
    /// All zeros if there is none.
    offender: [u8; 16],
}

impl ErrorHeader {
    pub fn new(entry: &QueuedError, len: u16) -> Self {
        let (error, offender) = (entry.error, entry.offender.map(pack).unwrap_or_default());
        Self { datagram: DatagramHeader::new(&entry.info, len), error, offender }
    }

    pub fn entry(&self) -> QueuedError {
        let offender = (self.offender != [0; 16]).then(|| unpack(self.offender));
        QueuedError { error: self.error, offender, info: self.datagram.info() }
    }
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct MembershipRecord {
    group: [u8; 16],
    source: [u8; 16],
    interface: Interface,
    kind: u32,
}

impl From<Membership> for MembershipRecord {
    fn from(Membership { interface, group, sources }: Membership) -> Self {
        let (kind, source) = match sources {
            Sources::Any => (0, [0; 16]),
            Sources::Only(source) => (1, pack(source)),
            Sources::Except(source) => (2, pack(source)),
        };
        Self { group: pack(group), source, interface, kind }
    }
}

impl From<MembershipRecord> for Membership {
    fn from(MembershipRecord { group, source, interface, kind }: MembershipRecord) -> Self {
        let sources = match kind {
            1 => Sources::Only(unpack(source)),
            2 => Sources::Except(unpack(source)),
            _ => Sources::Any,
        };
        Self { interface, group: unpack(group), sources }
    }
}
