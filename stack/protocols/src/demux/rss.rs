//! The receive side scaling (RSS) of cables, which a host also uses if it has no card with a known
//! hash. It is symmetric, so both ends of a connection on a cable are on one lcore.

use std::net::IpAddr;

use crate::net::ETHERNET_HEADER;
use crate::net::flow::FlowKey;
use crate::net::ip::{self, Packet};

/// The Toeplitz key is this word, repeated. Both directions of a flow then have the same hash (Woo
/// and Park, 2012), which depends only on the XOR of the input's 16-bit words.
const KEY_WORD: u16 = 0x6d5a;
/// The size of the redirection table, whose entry `n` holds queue `n % queues`.
const TABLE: usize = 128;

/// Precomputed hashes for each value of a word's high byte, and of its low byte.
static BY_BYTE: [[u8; 256]; 2] = [hashes_of_byte(0), hashes_of_byte(8)];

/// The hash of each byte value at one bit offset. Only the bits that index the redirection table
/// are kept.
const fn hashes_of_byte(first_bit: u32) -> [u8; 256] {
    let (mut hashes, mut step) = ([0; 256], 0);
    while step < 256 * 8 {
        let (byte, bit) = (step / 8, step as u32 % 8);
        if byte & (0x80 >> bit) != 0 {
            hashes[byte] ^= (KEY_WORD.rotate_left(first_bit + bit) as usize % TABLE) as u8;
        }
        step += 1;
    }
    hashes
}

#[inline]
fn fold(address: IpAddr) -> u16 {
    let bits = match address {
        IpAddr::V4(v4) => u64::from(v4.to_bits()),
        IpAddr::V6(v6) => (v6.to_bits() >> 64) as u64 ^ v6.to_bits() as u64,
    };
    let half = bits ^ bits >> 32;
    (half ^ half >> 16) as u16
}

#[inline]
fn choose(folded: u16, count: usize) -> usize {
    let [high, low] = folded.to_be_bytes().map(usize::from);
    usize::from((BY_BYTE[0][high] ^ BY_BYTE[1][low]) % count as u8)
}

#[inline]
pub fn lcore_of(flow: &FlowKey, lcores: usize) -> usize {
    let addresses = fold(flow.local_address) ^ fold(flow.remote_address);
    choose(addresses ^ flow.local_port ^ flow.remote_port, lcores)
}

/// The queue of a cable that takes a frame. Frames that are not IP go to the first.
#[inline]
pub fn cable_queue_of(frame: &[u8], queues: usize) -> usize {
    hashed_fields(frame).map_or(0, |(source, destination, [a, b, c, d])| {
        choose(fold(source) ^ fold(destination) ^ u16::from_be_bytes([a ^ c, b ^ d]), queues)
    })
}

/// What RSS hashes: the addresses, and also the ports of unfragmented TCP and UDP. Zeros add nothing
/// to a hash.
#[inline]
pub(super) fn hashed_fields(frame: &[u8]) -> Option<(IpAddr, IpAddr, [u8; 4])> {
    let is_ip = matches!(frame.get(12..ETHERNET_HEADER), Some([0x08, 0x00] | [0x86, 0xdd]));
    let packet = is_ip.then(|| Packet::parse(&frame[ETHERNET_HEADER..])).flatten()?;
    let ports = match (packet.protocol, packet.fragment, packet.payload) {
        (ip::TCP | ip::UDP, None, &[a, b, c, d, ..]) => [a, b, c, d],
        _ => [0; 4],
    };
    Some((packet.source, packet.destination, ports))
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

    use super::*;
    use crate::demux::toeplitz::{KEY, Toeplitz};

    /// The Toeplitz hash as defined: each set bit of the input XORs in the 32 key bits that start
    /// there.
    fn toeplitz(key: &[u8], input: &[u8]) -> u32 {
        let bit = |bytes: &[u8], at: usize| u32::from(bytes[at / 8] >> (7 - at % 8) & 1);
        let window = |at| (at..at + 32).fold(0, |window, at| window << 1 | bit(key, at));
        (0..input.len() * 8).filter(|&at| bit(input, at) == 1).fold(0, |hash, at| hash ^ window(at))
    }

    fn input(from: SocketAddr, to: SocketAddr) -> Vec<u8> {
        let octets = |address: IpAddr| match address {
            IpAddr::V4(v4) => v4.octets().to_vec(),
            IpAddr::V6(v6) => v6.octets().to_vec(),
        };
        let ports = [from.port().to_be_bytes(), to.port().to_be_bytes()].concat();
        [octets(from.ip()), octets(to.ip()), ports].concat()
    }

    /// The first vector of Microsoft's RSS verification suite.
    #[test]
    fn the_reference_is_toeplitz() {
        let (from, to) =
            ("66.9.149.187:2794".parse().unwrap(), "161.142.100.80:1766".parse().unwrap());
        assert_eq!(toeplitz(&KEY, &input(from, to)), 0x51cc_c178);
    }

    #[test]
    fn both_hashes_follow_the_definition() {
        let (key, mut random) = (KEY_WORD.to_be_bytes().repeat(20), fastrand::Rng::with_seed(1));
        for round in 0..2000 {
            let mut end = || match round % 2 {
                0 => SocketAddr::new(Ipv4Addr::from(random.u32(..)).into(), random.u16(..)),
                _ => SocketAddr::new(Ipv6Addr::from(random.u128(..)).into(), random.u16(..)),
            };
            let (local, remote, lcores) = (end(), end(), 1 + round % 31);
            let expected = toeplitz(&key, &input(remote, local)) as usize % TABLE % lcores;
            assert_eq!(lcore_of(&FlowKey::new(local, remote), lcores), expected);
            if round < 200 {
                let table = table([64, 128, 512][round % 3], lcores);
                let entry = toeplitz(&KEY, &input(remote, local)) as usize % table.len();
                let card = Toeplitz::new(&KEY, &table).unwrap();
                assert_eq!(card.queue_of_flow(&FlowKey::new(local, remote)), table[entry].into());
            }
        }
    }

    fn table(size: usize, queues: usize) -> Vec<u16> {
        (0..size).map(|entry| (entry % TABLE % queues) as u16).collect()
    }

    /// An lcore that no port leads to could open no connection.
    #[test]
    fn a_cards_hash_is_used_only_if_it_reaches_exactly_the_lcores() {
        let serves =
            |key, queues, lcores| Toeplitz::new(key, &table(128, queues)).unwrap().serves(lcores);
        assert!([2, 3, 16, 64].into_iter().all(|count| serves(&KEY, count, count)));
        assert!(!serves(&KEY, 2, 3) && !serves(&KEY, 3, 2) && !serves(&[0; 40], 2, 2));
    }
}
