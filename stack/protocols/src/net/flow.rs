//! The addresses and ports that identify a flow, and a keyed hash for values that peers must not
//! predict.

use std::hash::{Hash, Hasher};
use std::net::{IpAddr, SocketAddr};

use siphasher::sip::SipHasher13;

use super::ip;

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
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match (self.local_address, self.remote_address) {
            (IpAddr::V4(local), IpAddr::V4(remote)) => {
                hasher.write_u64(u64::from(local.to_bits()) << 32 | u64::from(remote.to_bits()))
            }
            (local, remote) => {
                [local, remote].iter().for_each(|it| hasher.write_u128(ip::bits(*it)))
            }
        }
        hasher.write_u32(u32::from(self.local_port) << 16 | u32::from(self.remote_port));
    }
}

/// Makes numbers that a peer cannot predict from those it has seen.
#[derive(Clone, Copy)]
pub(crate) struct Secret(u128);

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
        Self(seed)
    }

    pub(crate) fn hash(&self, purpose: Purpose, value: impl Hash) -> u32 {
        self.wide_hash(purpose, value) as u32
    }

    pub(crate) fn wide_hash(&self, purpose: Purpose, value: impl Hash) -> u64 {
        // The hasher is made here, so that the compiler knows how much it has buffered.
        let mut hasher = SipHasher13::new_with_keys(self.0 as u64, (self.0 >> 64) as u64);
        value.hash(&mut hasher);
        hasher.write_u8(purpose as u8);
        hasher.finish()
    }
}
