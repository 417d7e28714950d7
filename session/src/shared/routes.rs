//! Which destinations a host has routes to, as the daemon tells a program.
//!
//! The daemon writes the list that is not current and then raises the edition. So a reader never
//! waits, even for a daemon that has died, and looks again only if the edition has changed.

use std::net::IpAddr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

#[repr(C)]
pub struct SharedRoutes {
    edition: AtomicU32,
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

    /// Takes addresses with their prefix lengths, as far as they fit. One thread writes at a time.
    pub fn publish(&self, prefixes: impl Iterator<Item = (IpAddr, u8)>) {
        let edition = self.edition.load(Relaxed).wrapping_add(1);
        let (side, mut count) = (edition as usize % 2, 0);
        // Whoever sees a store below also sees that this side is no longer current.
        fence(Release);
        for (route, (address, length)) in self.lists[side].iter().zip(prefixes) {
            let (bits, width) = left_aligned(address);
            route.halves[0].store((bits >> 64) as u64, Relaxed);
            route.halves[1].store(bits as u64, Relaxed);
            route.width.store(width, Relaxed);
            route.length.store(length.into(), Relaxed);
            count += 1;
        }
        self.counts[side].store(count, Relaxed);
        self.edition.store(edition, Release);
    }

    pub fn reach(&self, address: IpAddr) -> bool {
        loop {
            let edition = self.edition.load(Acquire);
            let side = edition as usize % 2;
            let count = self.counts[side].load(Relaxed) as usize;
            let is_reached = self.lists[side].iter().take(count).any(|it| it.contains(address));
            fence(Acquire);
            if self.edition.load(Relaxed) == edition {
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

/// With the address's width in bits.
fn left_aligned(address: IpAddr) -> (u128, u32) {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96, 32),
        IpAddr::V6(address) => (address.to_bits(), 128),
    }
}
