//! Receive side scaling (RSS) in software. A flow belongs to the lcore that a port's RSS sends it
//! to.

use std::net::IpAddr;

use crate::net::ETHERNET_HEADER;
use crate::net::flow::FlowKey;
use crate::net::ip::{self, Packet};

/// The Toeplitz key is this word, repeated. Both directions of a flow then have the same hash (Woo
/// and Park, 2012), which depends only on the XOR of the input's 16-bit words.
pub const KEY_WORD: u16 = 0x6d5a;
/// The period of a port's redirection table: entry `n` holds queue `n % TABLE % queues`.
pub const TABLE: usize = 128;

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
    if lcores == 1 {
        return 0;
    }
    let addresses = fold(flow.local_address) ^ fold(flow.remote_address);
    choose(addresses ^ flow.local_port ^ flow.remote_port, lcores)
}

/// The queue that a NIC would choose for a frame. The hash covers the addresses, and also the ports
/// of unfragmented TCP and UDP. Frames that are not IP go to the first queue.
#[inline]
pub fn queue_of(frame: &[u8], queues: usize) -> usize {
    let is_ip = matches!(frame.get(12..ETHERNET_HEADER), Some([0x08, 0x00] | [0x86, 0xdd]));
    let packet = is_ip.then(|| Packet::parse(&frame[ETHERNET_HEADER..])).flatten();
    let Some(packet) = packet else { return 0 };
    let ports = match (packet.protocol, packet.fragment, packet.payload) {
        (ip::TCP | ip::UDP, None, &[a, b, c, d, ..]) => u16::from_be_bytes([a ^ c, b ^ d]),
        _ => 0,
    };
    choose(fold(packet.source) ^ fold(packet.destination) ^ ports, queues)
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

    use super::*;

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

    /// The first vector of Microsoft's RSS verification suite, with the start of its key.
    #[test]
    fn the_reference_is_toeplitz() {
        let key = 0x6d5a_56da_255b_0ec2_4167_253d_43a3_8fb0_u128.to_be_bytes();
        let (from, to) =
            ("66.9.149.187:2794".parse().unwrap(), "161.142.100.80:1766".parse().unwrap());
        assert_eq!(toeplitz(&key, &input(from, to)), 0x51cc_c178);
    }

    #[test]
    fn a_flow_is_on_the_lcore_that_a_port_with_our_key_picks() {
        let (key, mut random) = (KEY_WORD.to_be_bytes().repeat(20), fastrand::Rng::with_seed(1));
        for round in 0..2000 {
            let mut end = || match round % 2 {
                0 => SocketAddr::new(Ipv4Addr::from(random.u32(..)).into(), random.u16(..)),
                _ => SocketAddr::new(Ipv6Addr::from(random.u128(..)).into(), random.u16(..)),
            };
            let (local, remote, lcores) = (end(), end(), 1 + round % 31);
            let expected = toeplitz(&key, &input(remote, local)) as usize % TABLE % lcores;
            assert_eq!(lcore_of(&FlowKey::new(local, remote), lcores), expected);
        }
    }
}
