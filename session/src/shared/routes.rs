//! A list of prefixes that the daemon publishes to a program, such as the destinations that its
//! host has routes to.
//!
//! There are two copies. The daemon writes the one that is not current and then raises the version.
//! So a reader never waits, even for a daemon that has died, and retries only if the version has
//! changed.

use std::net::IpAddr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

#[repr(C)]
pub struct SharedRoutes {
    version: AtomicU32,
    counts: [AtomicU32; 2],
    lists: [[Route; Self::CAPACITY]; 2],
}

#[repr(C)]
struct Route {
    halves: [AtomicU64; 2],
    width: AtomicU32,
    length: AtomicU32,
}

impl SharedRoutes {
    pub const CAPACITY: usize = 128;

    /// Replaces the list with as many of `prefixes` as fit. Only one thread may publish at a time.
    pub fn publish(&self, prefixes: impl Iterator<Item = (IpAddr, u8)>) {
        let version = self.version.load(Relaxed).wrapping_add(1);
        let (list, mut count) = (version as usize % 2, 0);
        // A reader that sees one of the stores below also sees that this copy is no longer current.
        fence(Release);
        for (route, (address, length)) in self.lists[list].iter().zip(prefixes) {
            let (bits, width) = left_aligned(address);
            route.halves[0].store((bits >> 64) as u64, Relaxed);
            route.halves[1].store(bits as u64, Relaxed);
            route.width.store(width, Relaxed);
            route.length.store(length.into(), Relaxed);
            count += 1;
        }
        self.counts[list].store(count, Relaxed);
        self.version.store(version, Release);
    }

    /// Whether some prefixes may have been left out.
    pub fn is_full(&self) -> bool {
        let list = self.version.load(Acquire) as usize % 2;
        self.counts[list].load(Relaxed) as usize >= Self::CAPACITY
    }

    /// Whether any prefix in the list contains `address`.
    pub fn reach(&self, address: IpAddr) -> bool {
        loop {
            let version = self.version.load(Acquire);
            let list = version as usize % 2;
            let count = self.counts[list].load(Relaxed) as usize;
            let is_reached = self.lists[list].iter().take(count).any(|it| it.contains(address));
            fence(Acquire);
            if self.version.load(Relaxed) == version {
                return is_reached;
            }
        }
    }
}

impl Route {
    fn contains(&self, address: IpAddr) -> bool {
        let [high, low] = self.halves.each_ref().map(|half| u128::from(half.load(Relaxed)));
        let (bits, width) = left_aligned(address);
        width == self.width.load(Relaxed)
            && (bits ^ (high << 64 | low)).leading_zeros() >= self.length.load(Relaxed)
    }
}

/// The address in the top bits of a `u128`, and its width in bits.
fn left_aligned(address: IpAddr) -> (u128, u32) {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96, 32),
        IpAddr::V6(address) => (address.to_bits(), 128),
    }
}
