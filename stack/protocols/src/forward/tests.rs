//! The fast path's vector code against the rules written out one frame at a time, with each instruction
//! set.

use std::net::IpAddr;

use fastrand::Rng;
use fearless_simd::dispatch;

use super::adjacency::Adjacency;
use super::martians::is_martian;
use super::*;
use crate::net::ETHERNET_HEADER;
use crate::net::memory_device::MemoryDevice;
use crate::util::checksum::Sum;
use crate::util::simd::levels;

const OWN_MAC: Mac = [2, 0, 0, 0, 0, 1];
const ADJACENCIES: [Adjacency; 3] = [
    Adjacency { macs: [7; 12], port: 3, max_frame_len: 1514 },
    Adjacency { macs: [9; 12], port: 4, max_frame_len: 61 },
    Adjacency { macs: [0; 12], port: 0, max_frame_len: 0 },
];

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(it) => it.octets().into(),
        IpAddr::V6(it) => it.octets().into(),
    }
}

fn host(nth: u8, is_ipv6: bool) -> IpAddr {
    if is_ipv6 {
        [0xfd00, 0x18, 0, 0, 0, 0, 0, nth.into()].into()
    } else {
        [198, 18, 0, nth].into()
    }
}

fn set_checksum(frame: &mut [u8]) {
    frame[24..26].fill(0);
    let checksum = Sum::of(&frame[ETHERNET_HEADER..34]).checksum();
    frame[24..26].copy_from_slice(&checksum);
}

fn random_frame(random: &mut Rng, is_ipv6: bool, is_damaged: bool) -> Vec<u8> {
    let front: &[u8] = match is_ipv6 {
        true => &[0x86, 0xdd, 0x60, 0, 0, 0, 0, 6, 17, 64],
        false => &[8, 0, 0x45, 0, 0, 46, random.u8(..), random.u8(..), 0, 0, 64, 17, 0, 0],
    };
    let source = host(if is_damaged { random.u8(..40) } else { 100 }, is_ipv6);
    let mut frame =
        [&OWN_MAC, &[6; 6], front, &octets(source), &octets(host(200, is_ipv6))].concat();
    for _ in 0..random.u8(..3) * u8::from(is_damaged) {
        let edges = [0, 1, 2, 19, 20, 47, 127, 169, 223, 224, 239, 240, 254, 255, random.u8(..)];
        let at = random.usize(..frame.len());
        frame[at] = random.choice(edges).unwrap();
    }
    if !is_ipv6 && is_damaged && random.u8(..16) == 0 {
        // The identifier is chosen to give a checksum near the largest.
        frame[18..20].fill(0);
        frame[24..26].copy_from_slice(&[random.u8(0xfc..), 0xff]);
        let id = Sum::of(&frame[ETHERNET_HEADER..]).checksum();
        frame[18..20].copy_from_slice(&id);
    } else if !is_ipv6 && (!is_damaged || random.u8(..8) > 0) {
        set_checksum(&mut frame);
    }
    let lengths: &[_] = if is_damaged { &[1, 33, 53, 59, 60, 60, 61, 62] } else { &[60] };
    frame.resize(*random.choice(lengths).unwrap(), 0xaa);
    frame
}

/// The frame's destination, and the frame one hop on, if a router may forward it.
fn one_hop_on(frame: &[u8], is_ipv6: bool, own: &[IpAddr]) -> Option<(IpAddr, Vec<u8>)> {
    let headers = frame.get(..if is_ipv6 { 54 } else { 34 })?;
    let half = |at| usize::from(u16::from_be_bytes(field(headers, at)));
    let (is_valid, hops, addresses) = if is_ipv6 {
        let is_valid = half(12) == 0x86dd && frame[14] >> 4 == 6 && 54 + half(18) <= frame.len();
        (is_valid, 21, [22, 38].map(|at| IpAddr::from(field::<16>(headers, at))))
    } else {
        let is_valid = frame[12..15] == [8, 0, 0x45]
            && (20..=frame.len() - ETHERNET_HEADER).contains(&half(16))
            && Sum::of(&headers[ETHERNET_HEADER..]).checksum() == [0, 0];
        (is_valid, 22, [26, 30].map(|at| IpAddr::from(field::<4>(headers, at))))
    };
    let may_pass = !addresses.into_iter().any(is_martian) && !own.contains(&addresses[0]);
    (is_valid && may_pass && frame[..6] == OWN_MAC && frame[hops] > 1).then(|| {
        let mut next = frame.to_vec();
        next[hops] -= 1;
        if !is_ipv6 {
            set_checksum(&mut next);
        }
        (addresses[1], next)
    })
}

/// Checks and rewrites `frames`, and returns the words of their destinations.
#[inline(always)]
fn run(
    simd: impl Simd,
    frames: &mut [impl Frame],
    (is_ipv6, own): (bool, &OwnAddresses),
    targets: &Lanes,
    egress: &mut Egress,
) -> [Lanes; 4] {
    let mut words = [Lanes::ZERO; 4];
    macro_rules! forward {
        ($version:ident, $destinations:expr) => {{
            let mut spare = [0; _];
            let mut batch = Batch::new(&mut spare);
            batch.fill(simd, frames);
            $version::check(simd, &mut batch, $destinations, OWN_MAC, own);
            batch.rewrite(simd, &ADJACENCIES, targets, &$version::HOP, egress)
        }};
    }
    let untouched =
        if is_ipv6 { forward!(ipv6, &mut words) } else { forward!(ipv4, &mut words[0]) };
    assert!(
        ones(untouched.refused | untouched.uncached)
            .eq((0..frames.len()).filter(|at| egress.ports[*at] == UNDECIDED))
    );
    words
}

#[test]
fn a_frame_is_forwarded_by_the_rules_or_left_as_it_was() {
    let (random, device) = (&mut Rng::with_seed(1), &mut MemoryDevice::default());
    let (mut allowed, mut left) = (0, 0);
    for level in levels().flat_map(|level| [level; 600]) {
        let (is_ipv6, damage) = (random.bool(), random.choice([0, 4, 100]).unwrap());
        let own: Vec<_> = (0..random.u8(..12)).map(|nth| host(nth, is_ipv6)).collect();
        let filter = OwnAddresses::of(own.iter().copied(), is_ipv6);
        let (mut targets, usual) = (Lanes::ZERO, random.u32(..4));
        targets.fill_with(|| if random.u8(..100) < damage { random.u32(..4) } else { usual });
        let (mut before, mut frames, mut egress) = (Vec::new(), Vec::new(), Egress::NONE);
        for _ in 0..random.usize(1..=BATCH) {
            let is_damaged = random.u8(..100) < damage;
            let (bytes, mut frame) =
                (random_frame(random, is_ipv6, is_damaged), device.allocate(0).unwrap());
            device.append(&mut frame, bytes.len()).unwrap().copy_from_slice(&bytes);
            frames.push(frame);
            before.push((bytes, is_damaged));
        }
        let words = dispatch!(level, simd => run(simd, &mut frames, (is_ipv6, &filter), &targets, &mut egress));

        for (lane, (frame, (bytes, is_damaged))) in frames.iter().zip(&before).enumerate() {
            let adjacency =
                ADJACENCIES.get(targets[lane] as usize).filter(|it| it.fits(bytes.len() as u32));
            let expected = one_hop_on(bytes, is_ipv6, &own).zip(adjacency);
            allowed += usize::from(expected.is_some() && *is_damaged);
            if egress.ports[lane] == UNDECIDED {
                assert_eq!(frame.head(), bytes);
                assert!(expected.is_none() || *is_damaged, "{level:?} {bytes:02x?}");
                left += usize::from(expected.is_some());
                continue;
            }
            let ((to, mut next), adjacency) =
                expected.unwrap_or_else(|| panic!("{level:?} {bytes:02x?}"));
            next[..12].copy_from_slice(&adjacency.macs);
            assert_eq!((frame.head(), egress.ports[lane]), (&next[..], adjacency.port));
            assert!(words.map(|it| it[lane].to_be_bytes()).concat().starts_with(&octets(to)));
        }
        assert!(egress.ports[frames.len()..].iter().all(|port| *port == UNDECIDED));
        if !egress.ports[..frames.len()].contains(&UNDECIDED) {
            assert_eq!(egress.bytes as usize, before.iter().map(|(it, _)| it.len()).sum::<usize>());
        }
    }
    // The filters are conservative, and leave a few allowed frames to the slow path.
    assert!(allowed > 1000 && left < allowed / 10, "{allowed} {left}");
}
