//! Sample frames for the tests and fuzzers to corrupt.

use fastsock_session::Protocol;
use smoltcp::wire::{Icmpv4Packet, Icmpv6Packet, IpProtocol, Ipv4Packet, Ipv6Packet};

use super::Pair;
use super::peer::lone_host;

/// One frame of every kind, all addressed to `b`.
pub(crate) fn samples() -> Vec<Vec<u8>> {
    let mut samples = requests();
    samples.iter_mut().for_each(|frame| swap_addresses(frame));
    // With nothing bound, the answers add resets, ICMP errors and advertisements.
    let mut unbound = lone_host();
    unbound.inject(&samples);
    samples.extend(unbound.take_captured());
    samples.iter_mut().for_each(|frame| swap_addresses(frame));
    samples
}

fn requests() -> Vec<Vec<u8>> {
    let mut frames = Vec::new();
    for mut net in [Pair::new(), lone_host()] {
        net.captured = Some(Vec::new());
        // A lone host's `b` knows its neighbour and sends packets. `a` sends only ARP and NDP.
        for (node, other) in [(&mut net.a, 2), (&mut net.b, 1)] {
            let udp = node.bind(Protocol::Udp, "[::]:80").unwrap();
            for address in [format!("198.18.0.{other}:80"), format!("[fd00:18::{other}]:80")] {
                node.connect(&address);
                [10, 3000].iter().for_each(|length| node.send_to(udp, &address, &vec![1; *length]));
            }
        }
        net.settle();
        frames.extend(net.take_captured());
    }
    frames
}

/// Swaps the addresses of an IP frame that was for `a`, so that it is for `b`.
fn swap_addresses(frame: &mut [u8]) {
    let (source, size) = if frame[12] == 0x86 { (22, 16) } else { (26, 4) };
    if frame[13] != 0x06 && frame[5] == 1 {
        frame[..12].rotate_left(6);
        frame[source..source + 2 * size].rotate_left(size);
    }
}

/// Recomputes the checksums, so that the corruption reaches the code behind the checksum test.
pub(crate) fn repair(frame: &mut [u8]) -> Option<()> {
    if *frame.get(12)? == 0x86 {
        let mut ip = Ipv6Packet::new_checked(frame.get_mut(14..)?).ok()?;
        let (from, to, is_icmp) =
            (ip.src_addr(), ip.dst_addr(), ip.next_header() == IpProtocol::Icmpv6);
        let payload = Some(ip.payload_mut()).filter(|payload| is_icmp && payload.len() >= 4)?;
        Icmpv6Packet::new_unchecked(payload).fill_checksum(&from, &to);
    } else {
        let mut ip = Ipv4Packet::new_checked(frame.get_mut(14..)?).ok()?;
        ip.fill_checksum();
        let is_icmp = ip.next_header() == IpProtocol::Icmp;
        Icmpv4Packet::new_checked(ip.payload_mut()).ok().filter(|_| is_icmp)?.fill_checksum();
    }
    Some(())
}
