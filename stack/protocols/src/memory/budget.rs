//! Counts the memory that connections hold, against `limits.connection_memory`.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::allocator::{RESERVE_BYTES, is_short};

/// What memory is wanted for. The less urgent the need, the sooner it is refused.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// A connection could do without it, at some cost in speed. Granted up to half of the limit.
    Speed,
    /// A new connection needs it. Granted up to seven eighths of the limit.
    Admission,
    /// A connection would stall or end without it. Granted up to the limit.
    Progress,
}

/// One host's memory budget, shared by all its lcores.
#[derive(Clone)]
pub struct Budget(Arc<Account>);

struct Account {
    limit: AtomicUsize,
    used: AtomicUsize,
    peak: AtomicUsize,
    /// How far `used` may rise while allocations come out of the reserve. Zero at other times.
    ceiling: AtomicUsize,
}

/// A number of bytes that count against the budget until the `Charge` is dropped.
pub struct Charge {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Account {
            limit: limit.into(),
            used: 0.into(),
            peak: 0.into(),
            ceiling: 0.into(),
        }))
    }

    pub fn set_limit(&self, limit: usize) {
        self.0.limit.store(limit, Relaxed);
    }

    #[inline]
    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// Whether `bytes` more may be taken. Lcores that ask at the same moment may all be told yes,
    /// so each can exceed the limit by one request.
    #[inline]
    pub fn has_room(&self, bytes: usize, need: Need) -> bool {
        let eighths = match need {
            Need::Speed => 4,
            Need::Admission => 7,
            Need::Progress => 8,
        };
        let wanted = self.used() + bytes;
        wanted <= self.0.limit.load(Relaxed) / 8 * eighths
            && wanted < self.ceiling(is_short(), need)
    }

    /// The bound on `used` after a failed allocation. Only `Need::Progress` is then granted, and
    /// only from a quarter of the reserve, since a second failure would end the process.
    #[inline]
    fn ceiling(&self, is_short: bool, need: Need) -> usize {
        let ceiling = &self.0.ceiling;
        match (is_short, ceiling.load(Relaxed)) {
            (false, 0) => {}
            (false, _) => ceiling.store(0, Relaxed),
            (true, 0) => ceiling.store(self.used() + RESERVE_BYTES / 4, Relaxed),
            (true, _) => {}
        }
        match need {
            _ if !is_short => usize::MAX,
            Need::Progress => ceiling.load(Relaxed),
            Need::Speed | Need::Admission => 0,
        }
    }

    /// Charges memory that is already allocated, even beyond the limit.
    pub fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), bytes: 0 };
        charge.set(bytes);
        charge
    }

    pub fn try_charge(&self, bytes: usize, need: Need) -> Option<Charge> {
        self.has_room(bytes, need).then(|| self.charge(bytes))
    }

    /// Whether the usage is at least `bytes` below its peak. If so, the peak is reset.
    pub fn has_fallen_by(&self, bytes: usize) -> bool {
        let used = self.used();
        let restart = |peak| (peak >= used + bytes).then_some(used);
        self.0.peak.fetch_update(Relaxed, Relaxed, restart).is_ok()
    }
}

impl Charge {
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    #[inline]
    pub fn set(&mut self, bytes: usize) {
        let (account, old) = (&self.budget.0, std::mem::replace(&mut self.bytes, bytes));
        if bytes > old {
            let before = account.used.fetch_add(bytes - old, Relaxed);
            account.peak.fetch_max(before + bytes - old, Relaxed);
        } else if bytes < old {
            account.used.fetch_sub(old - bytes, Relaxed);
        }
    }

    /// Adds `bytes` to the charge if there is room, and returns whether there was.
    pub fn try_add(&mut self, bytes: usize, need: Need) -> bool {
        self.budget.has_room(bytes, need).then(|| self.set(self.bytes + bytes)).is_some()
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_need_has_its_share_and_dropping_returns_it() {
        let budget = Budget::new(800);
        let mut charge = budget.try_charge(400, Need::Speed).unwrap();
        assert!(!charge.try_add(1, Need::Speed) && charge.try_add(300, Need::Admission));
        assert!(!charge.try_add(1, Need::Admission) && charge.try_add(100, Need::Progress));
        assert!(budget.try_charge(1, Need::Progress).is_none() && !budget.has_fallen_by(1));
        drop(charge);
        assert_eq!(budget.used(), 0);
        assert!(budget.has_fallen_by(800) && !budget.has_fallen_by(1));
    }

    #[test]
    fn each_shortage_allows_progress_a_part_of_the_reserve() {
        let budget = Budget::new(usize::MAX);
        let mut charge = budget.charge(1000);
        assert_eq!(budget.ceiling(true, Need::Admission), 0);
        charge.set(5000);
        assert_eq!(budget.ceiling(true, Need::Progress), 1000 + RESERVE_BYTES / 4);
        assert_eq!(budget.ceiling(false, Need::Speed), usize::MAX);
        assert_eq!(budget.ceiling(true, Need::Progress), 5000 + RESERVE_BYTES / 4);
    }
}
