//! The queue that a card's receive side scaling (RSS) chooses, computed from its key and its
//! redirection table.

use std::net::IpAddr;

use super::rss;
use crate::net::flow::FlowKey;

/// The key that cards are given: the one in Microsoft's RSS specification, which most drivers use.
/// A symmetric key would send flows whose source and destination rise together, as a traffic
/// generator's do, to a single queue.
pub const KEY: [u8; 40] = [
    0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0,
    0xd0, 0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30, 0xf2, 0x0c,
    0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa,
];
/// Two IPv6 addresses and two ports.
const LONGEST_INPUT: usize = 36;
/// Only the hash's low byte is computed, so a longer table must repeat.
const TABLE: usize = 256;

pub struct Toeplitz {
    /// The low byte of the hash of each byte value, at each place in the input.
    by_byte: [[u8; 256]; LONGEST_INPUT],
    table: [u8; TABLE],
}

impl Toeplitz {
    /// Returns `None` if `table` depends on more than a byte of the hash.
    pub fn new(key: &[u8; 40], table: &[u16]) -> Option<Self> {
        let repeats = table.iter().enumerate().all(|(n, queue)| *queue == table[n % TABLE]);
        if !table.len().is_power_of_two() || !repeats || table.iter().any(|&queue| queue > 255) {
            return None;
        }
        let by_byte = std::array::from_fn(|at| {
            // An input bit adds the 32 key bits that start at it, and these hold their last 8.
            let window = u16::from_be_bytes([key[at + 3], key[at + 4]]);
            std::array::from_fn(|byte| {
                let set_bits = (0..8).filter(|bit| byte & (0x80 >> bit) != 0);
                set_bits.fold(0, |hash, bit| hash ^ (window >> (8 - bit)) as u8)
            })
        });
        Some(Self { by_byte, table: std::array::from_fn(|n| table[n % table.len()] as u8) })
    }

    /// Whether there is one queue for each of `lcores`, and each can pick a local port whose replies
    /// come to its queue, whoever the peer is.
    pub fn serves(&self, lcores: usize) -> bool {
        let serves_version = |addresses_len: usize| {
            let [high, low] = [2, 3].map(|at| &self.by_byte[addresses_len + at]);
            // These ports are all ephemeral.
            let ports =
                high[0x80..0xc0].iter().flat_map(|high| low.iter().map(move |low| high ^ low));
            let mut is_reached = [false; TABLE];
            ports.for_each(|hash| is_reached[usize::from(hash)] = true);
            let has_port = |others: usize, lcore| {
                (0..TABLE)
                    .any(|own| is_reached[own] && usize::from(self.table[own ^ others]) == lcore)
            };
            (0..TABLE).all(|others| (0..lcores).all(|lcore| has_port(others, lcore)))
        };
        self.table.iter().all(|&queue| usize::from(queue) < lcores)
            && [8, 32].into_iter().all(serves_version)
    }

    /// The queue that receives a frame.
    pub fn queue_of(&self, frame: &[u8]) -> usize {
        rss::hashed_fields(frame).map_or(0, |(from, to, ports)| self.choose(from, to, ports))
    }

    /// The queue that receives a flow's packets.
    #[inline]
    pub(crate) fn queue_of_flow(&self, flow: &FlowKey) -> usize {
        let ([a, b], [c, d]) = (flow.remote_port.to_be_bytes(), flow.local_port.to_be_bytes());
        self.choose(flow.remote_address, flow.local_address, [a, b, c, d])
    }

    #[inline]
    fn choose(&self, source: IpAddr, destination: IpAddr, ports: [u8; 4]) -> usize {
        let part = |at: usize, bytes: &[u8]| {
            let hashes = self.by_byte[at..].iter().zip(bytes);
            hashes.fold(0, |hash, (of_byte, &byte)| hash ^ of_byte[usize::from(byte)])
        };
        let hash = match (source, destination) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                part(0, &from.octets()) ^ part(4, &to.octets()) ^ part(8, &ports)
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                part(0, &from.octets()) ^ part(16, &to.octets()) ^ part(32, &ports)
            }
            _ => 0,
        };
        self.table[usize::from(hash)].into()
    }
}

impl std::fmt::Debug for Toeplitz {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Toeplitz").finish_non_exhaustive()
    }
}
