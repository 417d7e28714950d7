//! ICMP errors in words. The common ones are worded as in ping(8).

use std::net::IpAddr;

pub(super) fn icmp_error(from: IpAddr, kind: u8, code: u8, mtu: Option<u32>) -> String {
    let words = match (from.is_ipv4(), kind, code, mtu) {
        (true, _, _, Some(mtu)) => return format!("Frag needed and DF set (mtu = {mtu})"),
        (false, _, _, Some(mtu)) => return format!("Packet too big: mtu={mtu}"),
        (true, 3, 0, _) => "Destination Net Unreachable",
        (true, 3, 1, _) => "Destination Host Unreachable",
        (true, 3, 2, _) => "Destination Protocol Unreachable",
        (true, 3, 3, _) => "Destination Port Unreachable",
        (true, 3, 9, _) => "Destination Net Prohibited",
        (true, 3, 10, _) => "Destination Host Prohibited",
        (true, 3, 13, _) => "Packet filtered",
        (true, 11, 0, _) => "Time to live exceeded",
        (true, 11, 1, _) => "Frag reassembly time exceeded",
        (false, 1, 0, _) => "Destination unreachable: No route",
        (false, 1, 1, _) => "Destination unreachable: Administratively prohibited",
        (false, 1, 2, _) => "Destination unreachable: Beyond scope of source address",
        (false, 1, 3, _) => "Destination unreachable: Address unreachable",
        (false, 1, 4, _) => "Destination unreachable: Port unreachable",
        (false, 3, 0, _) => "Time exceeded: Hop limit",
        (false, 3, 1, _) => "Time exceeded: Defragmentation failure",
        (true, 3, ..) | (false, 1, ..) => return format!("Destination unreachable: code {code}"),
        (true, 12, ..) | (false, 4, ..) => return format!("Parameter problem: code {code}"),
        _ => return format!("ICMP error: type {kind}, code {code}"),
    };
    words.to_owned()
}

pub(super) fn unresolved(next_hop: IpAddr) -> String {
    let protocol = if next_hop.is_ipv4() { "ARP" } else { "neighbour discovery" };
    format!("Destination Host Unreachable: {next_hop} does not answer {protocol}")
}
