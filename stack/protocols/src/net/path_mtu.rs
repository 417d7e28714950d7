//! The path MTUs that routers have reported (RFC 1191, RFC 8201), for UDP and ICMP. TCP keeps its
//! own in each connection.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use fastsock_session::SendRules;
use foldhash::HashMap;

use super::ip::{self, Packet};
use super::routes::Path;
use super::{CacheUpdate, Io, Net};
use crate::util::time::Instant;

/// RFC 8201 §4: after this long the port's MTU is tried again.
const LIFETIME: Duration = Duration::from_secs(600);
const MAX_REPORTS: usize = 65536;
/// Reported MTUs are raised to these: Linux's `min_pmtu`, and IPv6's minimum MTU.
const MIN_IPV4_PATH_MTU: u32 = 552;
const MIN_IPV6_PATH_MTU: u32 = 1280;

#[derive(Default)]
pub(super) struct PathMtus {
    by_destination: HashMap<IpAddr, u32>,
    /// Each report that lowered an MTU, with its time of expiry, oldest first.
    reports: VecDeque<(Instant, IpAddr, u32)>,
}

impl PathMtus {
    #[inline]
    pub(super) fn get(&mut self, now: Instant, destination: IpAddr) -> Option<u32> {
        while self.reports.front()?.0 <= now {
            self.forget_oldest();
        }
        self.by_destination.get(&destination).copied()
    }

    /// Lowers the path MTU to `mtu`, and returns whether it changed. A report never raises an MTU.
    pub(super) fn lower(&mut self, now: Instant, destination: IpAddr, mtu: u32) -> bool {
        if self.get(now, destination).is_some_and(|known| known <= mtu) {
            return false;
        }
        if self.reports.len() == MAX_REPORTS {
            self.forget_oldest();
        }
        self.by_destination.insert(destination, mtu);
        self.reports.push_back((now + LIFETIME, destination, mtu));
        true
    }

    #[cold]
    fn forget_oldest(&mut self) {
        // The entry stays if a later report has lowered the MTU further.
        if let Some((_, destination, mtu)) = self.reports.pop_front()
            && self.by_destination.get(&destination) == Some(&mtu)
        {
            self.by_destination.remove(&destination);
        }
    }
}

impl Net {
    /// The largest packet that a datagram to `destination` may be sent in.
    #[inline]
    pub(crate) fn datagram_mtu(
        &mut self,
        now: Instant,
        path: &Path,
        destination: IpAddr,
        rules: &SendRules,
    ) -> u32 {
        let applies = path.port.is_some() && rules.discovery.uses_path_mtu();
        let reported = applies.then(|| self.path_mtus.get(now, destination)).flatten();
        let chosen = (rules.mtu > 0).then(|| MIN_IPV6_PATH_MTU.max(rules.mtu.into()));
        [reported, chosen].into_iter().flatten().fold(path.mtu, u32::min)
    }
}

impl<D> Io<'_, D> {
    /// Records the MTU from an ICMP error if the `quoted` packet is a UDP or ICMP packet of this
    /// host's, and returns whether it is. The socket need not still be open: a program that sends
    /// once and exits benefits on its next run.
    pub(super) fn note_path_mtu(&mut self, quoted: &Packet, mtu: u32) -> bool {
        let Packet { source, destination, protocol, .. } = *quoted;
        let is_ours =
            matches!(protocol, ip::UDP | ip::ICMP | ip::ICMPV6) && self.net.routes.is_local(source);
        let mtu = mtu.max(if source.is_ipv4() { MIN_IPV4_PATH_MTU } else { MIN_IPV6_PATH_MTU });
        if is_ours && self.net.path_mtus.lower(self.now, destination, mtu) {
            self.net.publish(CacheUpdate::PathMtu { destination, mtu });
        }
        is_ours
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_forgets_its_oldest_report() {
        let (mut table, now) = (PathMtus::default(), Instant::ZERO);
        let address = |n: usize| IpAddr::from(std::net::Ipv6Addr::from_bits(n as u128));
        (0..=MAX_REPORTS).for_each(|n| assert!(table.lower(now, address(n), 1400)));
        assert_eq!(table.by_destination.len(), MAX_REPORTS);
        assert_eq!([0, 1].map(|n| table.get(now, address(n))), [None, Some(1400)]);
    }
}
