//! Route targets, and the choice among several gateways (ECMP).

use std::net::IpAddr;
use std::sync::Arc;

/// The most gateways that one route may have.
pub const MAX_GATEWAYS: usize = 64;

/// Where a route leads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Target {
    /// There is no route.
    #[default]
    NoRoute,
    /// One of the host's own addresses.
    Local,
    /// The broadcast address of a subnet of this port.
    Broadcast(u16),
    /// The destination is a neighbour on this port.
    Link(u16),
    /// One or more gateways. With several, flows are spread over them.
    Via(Arc<[Gateway]>),
    Blackhole,
    Unreachable,
    Prohibit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gateway {
    pub address: IpAddr,
    pub port: u16,
    pub weight: u16,
}

impl Target {
    /// A target with these gateways. They are sorted, so that the order in which they were given
    /// does not matter.
    pub fn via(mut gateways: Vec<Gateway>) -> Self {
        gateways.sort();
        Self::Via(gateways.into())
    }

    /// This target without its gateways on ports that are down, unless it would have none left.
    pub(super) fn avoiding(&self, ports_down: &[bool]) -> Self {
        let is_up = |it: &Gateway| ports_down.get(usize::from(it.port)) != Some(&true);
        match self {
            Self::Via(all) if !all.iter().all(is_up) && all.iter().any(is_up) => {
                Self::Via(all.iter().copied().filter(is_up).collect())
            }
            _ => self.clone(),
        }
    }
}

impl Gateway {
    /// Chooses a flow's gateway by RFC 2992's hash-threshold method, which moves few flows when the
    /// gateways change.
    #[inline]
    pub(crate) fn choose(gateways: &[Self], flow_hash: impl FnOnce() -> u32) -> Self {
        if let [only] = gateways {
            return *only;
        }
        let total: u64 = gateways.iter().map(|gateway| u64::from(gateway.weight)).sum();
        let point = (u64::from(flow_hash()) * total) >> 32;
        // Counting, unlike searching, has no branch to mispredict.
        let (mut reached, mut passed) = (0, 0);
        for gateway in gateways {
            reached += u64::from(gateway.weight);
            passed += usize::from(reached <= point);
        }
        gateways[passed]
    }
}
