//! Fixed-size values that travel in a slot or a queue.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::DatagramInfo;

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
    remote_port: u16,
    len: u16,
    port: u16,
    hop_limit: u8,
    traffic_class: u8,
}

const NO_PORT: u16 = u16::MAX;

impl DatagramHeader {
    pub const SIZE: usize = size_of::<Self>();

    pub fn new(info: &DatagramInfo, len: u16) -> Self {
        Self {
            remote: pack(info.remote.ip()),
            local: pack(info.local),
            remote_port: info.remote.port(),
            len,
            port: info.port.unwrap_or(NO_PORT),
            hop_limit: info.hop_limit,
            traffic_class: info.traffic_class,
        }
    }

    pub fn payload_len(&self) -> usize {
        self.len.into()
    }

    pub fn info(&self) -> DatagramInfo {
        DatagramInfo {
            remote: SocketAddr::new(unpack(self.remote), self.remote_port),
            local: unpack(self.local),
            port: Some(self.port).filter(|&port| port != NO_PORT),
            hop_limit: self.hop_limit,
            traffic_class: self.traffic_class,
        }
    }
}
