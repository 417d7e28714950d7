//! Whether frames arrive at all: the link, the MTU, and multicast.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastsock_protocols::route::addresses::{multicast_mac, own_groups};
use fastsock_session::Protocol::Udp;

use super::path::Path;
use super::probe::Probe;
use super::probe::Version::{Ipv4, Ipv6};
use super::report::Finding;

/// The MTUs that are usual on the way, from the least that IPv4 hosts must take.
const USUAL_MTUS: [usize; 11] = [576, 1280, 1400, 1450, 1492, 1500, 2000, 4000, 8000, 8500, 8900];
/// Groups that a program might join, from the ranges for examples (RFC 6676).
const JOINED: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(233, 252, 0, 1)),
    IpAddr::V6(Ipv6Addr::new(0xff05, 0, 0, 0, 0, 0xdb8, 0, 1)),
];

pub(super) fn link(path: &mut Path) -> Finding {
    let (from, to) = (path.from.name.clone(), path.to.name.clone());
    if let Some(end) = [&path.from, &path.to].into_iter().find(|end| !end.port.link_up()) {
        return Finding::failed(
            format!("the link of {} is down", end.name),
            "plug the cable in, and check that the card accepts its transceivers and that both ends \
             allow the same speed and FEC; a slow link may need a longer --timeout",
        );
    }
    for queue in 0..path.from.queues.len() {
        // A switch may drop all frames for a while after its link has come up.
        let patience = if queue == 0 { path.timeout } else { path.patience() };
        let probe = path.probe(Ipv4, Udp);
        match path.exchange_on(queue, &probe, patience) {
            Ok(_) => {}
            Err(fault) if queue == 0 => {
                let remedy = format!(
                    "join {from} and {to} to each other, directly or in one VLAN of a switch; on a \
                     VF or in a cloud, leave `mac` out"
                );
                return Finding::failed(format!("both links are up, but {fault}"), remedy);
            }
            Err(fault) => {
                let remedy = format!("set `queues = {queue}` on {from}");
                return Finding::failed(format!("sent on queue {queue}, {fault}"), remedy);
            }
        }
    }
    Finding::ok("frames from every queue arrive")
}

pub(super) fn mtu(path: &mut Path) -> Finding {
    let (own, far) = (usize::from(path.from.spec.mtu), usize::from(path.to.spec.mtu));
    let wanted = own.min(far);
    path.from.mtu = path.probe(Ipv6, Udp).headers() * 2;
    for size in USUAL_MTUS.into_iter().filter(|&size| size < wanted).chain([wanted]) {
        let probe = path.probe(Ipv4, Udp).sized(size);
        if let Err(fault) = path.exchange(&probe) {
            let largest = path.from.mtu;
            return Finding::failed(
                format!("{fault}, though one of {largest} does"),
                format!(
                    "raise the MTU to {wanted} on any switch between the ports and on a VF's PF, \
                     or set `mtu = {largest}` on both"
                ),
            );
        }
        path.from.mtu = size;
    }
    if own > far {
        let fault =
            format!("{} sends up to {own} bytes, but {} takes {far}", path.from.name, path.to.name);
        return Finding::failed(fault, "give both ports the same `mtu`");
    }
    Finding::ok(format!("packets of {wanted} bytes arrive"))
}

pub(super) fn multicast(path: &mut Path) -> Finding {
    let groups: Vec<_> =
        own_groups(path.to.port.mac, &path.to.spec.addresses).chain(JOINED).collect();
    path.to.port.set_groups(None, groups.iter().copied());
    let broadcast = (Ipv4Addr::BROADCAST.into(), [0xff; 6]);
    let multicast = groups.iter().map(|&group| (group, multicast_mac(group)));
    for (destination, destination_mac) in [broadcast].into_iter().chain(multicast) {
        let version = if destination.is_ipv4() { Ipv4 } else { Ipv6 };
        let probe = Probe { destination, destination_mac, ..path.probe(version, Udp) };
        if let Err(fault) = path.exchange(&probe) {
            return Finding::failed(
                format!("sent to {destination}, {fault}"),
                "turn IGMP and MLD snooping off on any switch between the ports, and for a VF run \
                 `ip link set PF vf N trust on`; where the network has no multicast, give each peer \
                 a [[neighbor]]",
            );
        }
    }
    Finding::ok(format!("broadcasts and {} groups arrive", groups.len()))
}
