//! Martian addresses, which no router forwards: the exact rule, and a fast conservative filter.

use std::net::IpAddr;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

use crate::util::simd::{Mask, Words, gather};

/// This many of the host's addresses are compared with each source. The rest are looked up by hash.
const COMPARED: usize = 4;
const HASH_BITS: u32 = 12;
const HASH_FACTOR: u32 = 0x9e37_79b1;

/// RFC 1812 §5.3.7, RFC 3927 §7 and RFC 4291 §2.5. As in Linux, 240.0.0.0/4 is forwarded.
pub(super) fn is_martian(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(it) => {
            matches!(it.octets(), [0 | 127 | 224..240, ..] | [169, 254, ..] | [255, 255, 255, 255])
        }
        IpAddr::V6(it) => {
            let is_special = it.is_unspecified() || it.is_loopback() || it.is_multicast();
            is_special || it.is_unicast_link_local() || it.to_ipv4_mapped().is_some()
        }
    }
}

/// Zero where an IPv4 address, read little-endian, begins with the same byte as some martian.
#[inline(always)]
pub(super) fn distance_from_martians<S: Simd>(address: Words<S>) -> Words<S> {
    let byte = address & 0xff;
    byte.min(byte ^ 169).min((address & 0x7f) ^ 127).min((address & 0xf0) ^ 224)
}

/// Where an IPv6 address is surely no martian, by its first four bytes read big-endian.
#[inline(always)]
pub(super) fn is_ordinary_ipv6<S: Simd>(first_word: Words<S>) -> Mask<S> {
    (first_word - 0x1_0000).simd_lt(0xfe80_0000 - 0x1_0000)
}

/// A filter that matches the host's own addresses of one IP version, and a few others. No packet that
/// arrives may have one as its source. An IPv4 address's key is its bytes, read little-endian.
pub(super) struct OwnAddresses {
    first_keys: [u32; COMPARED],
    others_by_hash: Option<Box<[bool; 1 << HASH_BITS]>>,
}

impl OwnAddresses {
    pub(super) fn of(addresses: impl Iterator<Item = IpAddr>, is_ipv6: bool) -> Self {
        let key_and_hash = |address| {
            dispatch!(Level::baseline(), simd => {
                let word = |bytes: &[u8; 4]| Words::splat(simd, u32::from_le_bytes(*bytes));
                let key = match address {
                    IpAddr::V4(it) => word(&it.octets()),
                    IpAddr::V6(it) => {
                        ipv6_key([0, 1, 2, 3].map(|nth| word(&it.octets().as_chunks().0[nth])))
                    }
                };
                (key[0], hash(key)[0] as usize)
            })
        };
        let mut keys = addresses.filter(|it| it.is_ipv6() == is_ipv6).map(key_and_hash);
        let first_keys = [(); _].map(|()| keys.next().map_or(0, |(key, _)| key));
        let mut others_by_hash = None;
        for (_, hash) in keys {
            others_by_hash.get_or_insert_with(|| Box::new([false; _]))[hash] = true;
        }
        Self { first_keys, others_by_hash }
    }

    /// Zero where a key matches.
    #[inline(always)]
    pub(super) fn distance<S: Simd>(&self, simd: S, keys: Words<S>) -> Words<S> {
        let [a, b, c, d] = self.first_keys;
        let distance = (keys ^ a).min(keys ^ b).min((keys ^ c).min(keys ^ d));
        let Some(by_hash) = &self.others_by_hash else { return distance };
        distance.min(gather(simd, &by_hash[..], hash(keys)) ^ 1)
    }
}

/// The key of an IPv6 address, from its four words read little-endian.
#[inline(always)]
pub(super) fn ipv6_key<S: Simd>([a, b, c, d]: [Words<S>; 4]) -> Words<S> {
    ((((a ^ b) * HASH_FACTOR) ^ c) * HASH_FACTOR) ^ d
}

#[inline(always)]
fn hash<S: Simd>(keys: Words<S>) -> Words<S> {
    (keys * HASH_FACTOR) >> (u32::BITS - HASH_BITS)
}
