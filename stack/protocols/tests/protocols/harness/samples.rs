//! Frames to damage.

use fastsock_session::Protocol;
use smoltcp::wire::{Icmpv4Packet, Icmpv6Packet, IpProtocol, Ipv4Packet, Ipv6Packet};

use super::Pair;
use super::peer::lone_host;

/// One of every kind, all for `b`.
pub fn samples() -> Vec<Vec<u8>> {
    let mut samples = requests();
    samples.iter_mut().for_each(|frame| turn_round(frame));
    // With nothing bound, the answers add resets, ICMP errors and advertisements.
    let mut unbound = lone_host();
    unbound.inject(&samples);
    samples.extend(unbound.take_captured());
    samples.iter_mut().for_each(|frame| turn_round(frame));
    samples
}

fn requests() -> Vec<Vec<u8>> {
    let mut frames = Vec::new();
    for mut net in [Pair::new(), lone_host()] {
        net.captured = Some(Vec::new());
        // `b` of a lone host knows its neighbour, so its packets leave; `a` only asks.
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

/// Addresses an IP frame from `a` to `b`, if it went the other way.
fn turn_round(frame: &mut [u8]) {
    let (source, size) = if frame[12] == 0x86 { (22, 16) } else { (26, 4) };
    if frame[13] != 0x06 && frame[5] == 1 {
        frame[..12].rotate_left(6);
        frame[source..source + 2 * size].rotate_left(size);
    }
}

/// Makes the checksums right again, so that the damage is seen by what lies behind them.
pub fn repair(frame: &mut [u8]) -> Option<()> {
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
