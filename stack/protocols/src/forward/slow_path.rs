//! The forwarding slow path: all of a router's rules (RFC 1812 §5.2, RFC 8200, RFC 4443), applied
//! to one frame at a time.

use std::net::IpAddr;

use super::adjacency::next_hop;
use super::fragments::{ForwardedPacket, options};
use super::martians::is_martian;
use crate::boundary::device::{Device, Frame};
use crate::counters::Counter;
use crate::net::icmp::IcmpError;
use crate::net::ip::{IPV4_HEADER, IPV6_HEADER};
use crate::net::{ETHERNET_HEADER, ETHERTYPE_IPV4, ETHERTYPE_IPV6, Io};
use crate::route::Target;
use crate::route::addresses::is_link_local;
use crate::util::checksum::Sum;

const DONT_FRAGMENT: u8 = 0x40;
const LOOSE_SOURCE_ROUTE: u8 = 131;
const STRICT_SOURCE_ROUTE: u8 = 137;

/// An error is the reason why the packet was dropped.
type Verdict<T> = Result<T, Counter>;

/// What the slow path has done with a frame that it did not drop.
pub(super) enum Disposition {
    /// The frame is not for forwarding, and goes to the host's own input path.
    Local,
    /// A copy has been sent, or is queued until its next hop is resolved.
    Forwarded,
}

/// A packet whose fixed header has been checked.
struct Checked<'a> {
    /// The IP packet, without the frame's padding.
    bytes: &'a [u8],
    source: IpAddr,
    destination: IpAddr,
    hop_limit: u8,
}

impl<D: Device> Io<'_, D> {
    #[inline(never)]
    pub(super) fn forward_slow_path(
        &mut self,
        port: u16,
        frame: &D::Frame,
    ) -> Verdict<Disposition> {
        let Some((ethernet, packet)) = frame.head().split_first_chunk::<ETHERNET_HEADER>() else {
            return Ok(Disposition::Local);
        };
        // RFC 1812 §5.3.4: link-layer broadcasts and multicasts are not forwarded.
        if ethernet[..6] != self.net.ports[usize::from(port)].mac {
            return Ok(Disposition::Local);
        }
        let linearized: Vec<u8>;
        let packet = if frame.tail().next().is_some() {
            linearized = [packet].into_iter().chain(frame.tail()).flatten().copied().collect();
            &linearized
        } else {
            packet
        };
        let packet = match u16::from_be_bytes([ethernet[12], ethernet[13]]) {
            ETHERTYPE_IPV4 => check_ipv4(packet)?,
            ETHERTYPE_IPV6 => check_ipv6(packet).ok_or(Counter::IpMalformed)?,
            _ => return Ok(Disposition::Local),
        };
        let routes = &self.net.routes;
        if routes.port_of(packet.destination).is_some() || routes.is_group(packet.destination) {
            return Ok(Disposition::Local);
        }
        self.route_and_send(&packet).map(|()| Disposition::Forwarded).map_err(
            |(reason, icmp_error)| {
                icmp_error.inspect(|it| self.send_icmp_error_in_transit(port, packet.bytes, *it));
                reason
            },
        )
    }

    fn route_and_send(&mut self, packet: &Checked) -> Result<(), (Counter, Option<IcmpError>)> {
        let (routes, &Checked { bytes, source, destination, .. }) = (&self.net.routes, packet);
        if is_martian(destination) {
            return Err((Counter::ForwardBadDestination, None));
        }
        if is_martian(source) || routes.is_local(source) || routes.is_group(source) {
            let is_answerable = is_link_local(source) && !source.is_multicast();
            return Err((Counter::IpBadSource, is_answerable.then_some(IcmpError::BeyondScope)));
        }
        let target = routes.fib.target(destination);
        let (port, neighbor) = next_hop(routes, target, bytes).ok_or(match target {
            Target::Blackhole => (Counter::RouteBlackhole, None),
            Target::Unreachable => (Counter::RouteUnreachable, Some(IcmpError::Host)),
            Target::Prohibit => (Counter::RouteProhibited, Some(IcmpError::Prohibited)),
            _ => (Counter::NoRoute, Some(IcmpError::Network)),
        })?;
        if packet.hop_limit <= 1 {
            return Err((Counter::ForwardTtlExceeded, Some(IcmpError::TimeExceeded)));
        }
        if source.is_ipv4() {
            check_options(bytes).map_err(|(reason, icmp_error)| (reason, Some(icmp_error)))?;
        }
        let mtu = self.net.ports[usize::from(port)].mtu;
        let forwarded = ForwardedPacket { packet: bytes, mtu: mtu.into() };
        if bytes.len() > forwarded.mtu {
            if source.is_ipv6() || bytes[6] & DONT_FRAGMENT != 0 {
                return Err((Counter::ForwardTooBig, Some(IcmpError::TooBig { mtu })));
            }
            if !forwarded.has_room_for_offsets() {
                return Err((Counter::FragmentMalformed, None));
            }
        }
        if matches!(target, Target::Link(_)) && !self.net.neighbors.may_resolve(port, neighbor) {
            return Err((Counter::NeighborTableFull, None));
        }
        let own = routes.source_for(port, neighbor).ok_or((Counter::NoRoute, None))?;
        self.transmit(&routes.link_path(port, own, neighbor), &forwarded);
        Ok(())
    }
}

fn check_ipv4(bytes: &[u8]) -> Verdict<Checked<'_>> {
    let header = bytes.first_chunk::<IPV4_HEADER>().ok_or(Counter::IpMalformed)?;
    let &[version, _, high, low, _, _, _, _, hop_limit, _, _, _, a, b, c, d, e, f, g, h] = header;
    let (start, end) = (usize::from(version & 0xf) * 4, u16::from_be_bytes([high, low]).into());
    if version >> 4 != 4 || start < IPV4_HEADER || end < start || bytes.len() < end {
        return Err(Counter::IpMalformed);
    }
    if !Sum::of(&bytes[..start]).is_valid() {
        return Err(Counter::IpBadChecksum);
    }
    let (source, destination) = ([a, b, c, d].into(), [e, f, g, h].into());
    Ok(Checked { bytes: &bytes[..end], source, destination, hop_limit })
}

fn check_ipv6(bytes: &[u8]) -> Option<Checked<'_>> {
    let header = bytes.first_chunk::<IPV6_HEADER>().filter(|header| header[0] >> 4 == 6)?;
    Some(Checked {
        bytes: bytes
            .get(..IPV6_HEADER + usize::from(u16::from_be_bytes([header[4], header[5]])))?,
        source: IpAddr::from(*header[8..].first_chunk::<16>()?),
        destination: IpAddr::from(*header.last_chunk::<16>()?),
        hop_limit: header[7],
    })
}

/// RFC 7126 §4.3 and §4.4 advise dropping source routes. Other options pass unchanged.
fn check_options(packet: &[u8]) -> Result<(), (Counter, IcmpError)> {
    options(packet).try_for_each(|option| match option {
        Ok([LOOSE_SOURCE_ROUTE | STRICT_SOURCE_ROUTE, ..]) => {
            Err((Counter::ForwardSourceRoute, IcmpError::SourceRoute))
        }
        Ok(_) => Ok(()),
        Err(pointer) => Err((Counter::IpMalformed, IcmpError::Parameter { pointer })),
    })
}
