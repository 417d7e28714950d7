//! The addresses and ports that identify a flow, and a keyed hash for values that peers must not
//! predict.

use std::hash::{Hash, Hasher};
use std::net::{IpAddr, SocketAddr};

use siphasher::sip::SipHasher13;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlowKey {
    pub local_address: IpAddr,
    pub remote_address: IpAddr,
    pub local_port: u16,
    pub remote_port: u16,
}

impl FlowKey {
    pub fn new(local: SocketAddr, remote: SocketAddr) -> Self {
        let (local_address, remote_address) = (local.ip(), remote.ip());
        Self { local_address, remote_address, local_port: local.port(), remote_port: remote.port() }
    }

    pub fn local(&self) -> SocketAddr {
        SocketAddr::new(self.local_address, self.local_port)
    }

    pub fn remote(&self) -> SocketAddr {
        SocketAddr::new(self.remote_address, self.remote_port)
    }
}

impl Hash for FlowKey {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        for address in [self.local_address, self.remote_address] {
            match address {
                IpAddr::V4(address) => hasher.write_u32(address.to_bits()),
                IpAddr::V6(address) => hasher.write_u128(address.to_bits()),
            }
        }
        hasher.write_u32(u32::from(self.local_port) << 16 | u32::from(self.remote_port));
    }
}

/// Makes numbers that a peer cannot predict from those it has seen.
#[derive(Clone, Copy)]
pub(crate) struct Secret(SipHasher13);

/// What a hash is used for. It is hashed in, so that one use of the secret reveals nothing about
/// another.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Sequence,
    Port,
    Group,
    Fragment,
    Gateway,
    Cookie,
}

impl Secret {
    pub(crate) fn new(seed: u128) -> Self {
        Self(SipHasher13::new_with_key(&seed.to_le_bytes()))
    }

    pub(crate) fn hash(&self, purpose: Purpose, value: impl Hash) -> u32 {
        self.wide_hash(purpose, value) as u32
    }

    pub(crate) fn wide_hash(&self, purpose: Purpose, value: impl Hash) -> u64 {
        let mut hasher = self.0;
        value.hash(&mut hasher);
        hasher.write_u8(purpose as u8);
        hasher.finish()
    }
}
