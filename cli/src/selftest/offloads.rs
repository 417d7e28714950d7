//! Whether each offload gives what software would.

use fastsock_protocols::boundary::device::Offloads;
use fastsock_session::Protocol::{Tcp, Udp};

use super::path::{End, Fault, Path};
use super::probe::{Checksum, Offload, PROTOCOLS, Probe, Version};
use super::report::Finding;

/// Near the most that the stack gives a port at once, and odd.
const LARGEST_TSO: usize = 65_001;
const SMALL_MSS: usize = 200;

pub(super) fn rx_checksum(path: &mut Path, version: Version) -> Finding {
    if !path.to.port.features.rx_checksum {
        return unused(path.to);
    }
    let checksums = [Checksum::Transport, Checksum::Ipv4Header];
    let mut verifies_all = true;
    for &wrong in &checksums[..if version == Version::Ipv4 { 2 } else { 1 }] {
        for (protocol, size) in PROTOCOLS.into_iter().flat_map(|it| [(it, 101), (it, usize::MAX)]) {
            let probe = path.probe(version, protocol).sized(size.min(path.from.mtu));
            match path.exchange_after(wrong, &probe) {
                Ok(arrival) => verifies_all &= arrival.verified,
                Err(fault) => return faulty(path.to, fault),
            }
        }
    }
    let rest = if verifies_all { "" } else { ", and some right ones are left to software" };
    Finding::ok(format!("no wrong checksum passes{rest}"))
}

pub(super) fn tx_checksum(path: &mut Path, version: Version) -> Finding {
    let Offloads { tcp_checksum, udp_checksum, .. } = offered(path.from, version);
    let protocols = [tcp_checksum.then_some(Tcp), udp_checksum.then_some(Udp)];
    if protocols == [None; 2] {
        return unused(path.from);
    }
    // The smallest frames are padded, which must not count in the sum. Odd lengths end in half a
    // word.
    let sizes = [0, 100, 101, path.from.mtu - 1, path.from.mtu];
    for (protocol, size) in protocols.into_iter().flatten().flat_map(|it| sizes.map(|n| (it, n))) {
        let probe = path.probe(version, protocol).sized(size.min(path.from.mtu));
        if let Err(fault) = path.exchange(&Probe { offload: Offload::Checksum, ..probe }) {
            return faulty(path.from, fault);
        }
    }
    Finding::ok("the port's checksums are right")
}

pub(super) fn tso(path: &mut Path, version: Version) -> Finding {
    let offloads = offered(path.from, version);
    let full = path.probe(version, Tcp).sized(path.from.mtu).payload;
    if !offloads.can_segment(full) {
        return unused(path.from);
    }
    let small = SMALL_MSS.max(offloads.min_segment_size.into()).min(full);
    // All the segments must fit the far end's ring.
    let most = LARGEST_TSO.min(full * usize::from(path.to.port.descriptors.rx / 2));
    for (mss, payload) in
        [(full, 2 * full), (full, 2 * full + 1), (small, 7 * small - 1), (full, most)]
    {
        let probe = Probe { payload, offload: Offload::Segments(mss), ..path.probe(version, Tcp) };
        if let Err(fault) = path.exchange(&probe) {
            return faulty(path.from, fault);
        }
    }
    Finding::ok(format!("up to {most} bytes are cut into right segments"))
}

fn offered(end: &End, version: Version) -> Offloads {
    let both = end.port.features.tx;
    if version == Version::Ipv4 { both.ipv4 } else { both.ipv6 }
}

fn unused(end: &End) -> Finding {
    Finding::skipped(format!("{} does this in software", end.name))
}

fn faulty(end: &End, fault: Fault) -> Finding {
    Finding::failed(fault, format!("set `offloads = false` on {}", end.name))
}
