//! How one side tells the other that there is work, and wakes it only if it sleeps.
//!
//! A sleeper arms, looks again, and only then sleeps. A waker publishes, calls [`barrier`], and
//! signals whoever is armed. The two fences make sure that one of them sees the other. Nothing
//! here locks or can overflow, and all-zero memory is a valid start.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};

use crate::sync::{AtomicU32, AtomicU64, fence};

/// Goes between publishing and looking for sleepers, and between arming and looking again.
#[inline]
pub fn barrier() {
    fence(SeqCst);
}

/// The positions of the ones in `word`, lowest first.
pub fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}

/// Says that someone sleeps. It counts rings above its lowest bit, so it can serve as a futex.
#[derive(Default)]
#[repr(transparent)]
pub struct SleepFlag(AtomicU32);

impl SleepFlag {
    /// Returns the value that the word keeps until the alarm is rung.
    pub fn arm(&self) -> u32 {
        let armed = self.0.fetch_or(1, AcqRel) | 1;
        barrier();
        armed
    }

    /// Disarms, and returns whether there is a sleeper to signal.
    #[inline]
    pub fn ring(&self) -> bool {
        self.0.load(Relaxed) & 1 == 1 && self.0.fetch_add(1, AcqRel) & 1 == 1
    }

    /// The waker's half of the protocol, to be called once the work is published. Returns whether
    /// the sleeper must be signalled.
    #[inline]
    pub fn notify(&self) -> bool {
        barrier();
        self.ring()
    }

    /// The sleeper's half of the protocol: arms the flag, and then looks for work with `is_idle`.
    /// Returns whether the caller may sleep until it is signalled.
    pub fn prepare_sleep(&self, is_idle: impl FnOnce() -> bool) -> bool {
        self.arm();
        is_idle()
    }

    pub fn word(&self) -> &AtomicU32 {
        &self.0
    }
}

/// A flat set of small numbers. Those out of range are never members.
#[repr(transparent)]
pub struct Mask<const WORDS: usize>([AtomicU64; WORDS]);

impl<const WORDS: usize> Default for Mask<WORDS> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| AtomicU64::new(0)))
    }
}

impl<const WORDS: usize> Mask<WORDS> {
    /// Returns whether the number is new to the set.
    pub fn insert(&self, number: usize) -> bool {
        let bit = 1 << (number % 64);
        self.0.get(number / 64).is_some_and(|word| word.fetch_or(bit, SeqCst) & bit == 0)
    }

    pub fn remove(&self, number: usize) {
        if let Some(word) = self.0.get(number / 64) {
            word.fetch_and(!(1 << (number % 64)), SeqCst);
        }
    }

    pub fn contains(&self, number: usize) -> bool {
        self.0.get(number / 64).is_some_and(|word| word.load(SeqCst) >> (number % 64) & 1 == 1)
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| word.load(Acquire) == 0)
    }

    /// Visits the members below `end`, and perhaps up to 63 more.
    #[inline]
    pub fn for_each(&self, end: usize, mut visit: impl FnMut(usize)) {
        for (index, word) in self.0.iter().take(end.div_ceil(64)).enumerate() {
            ones(word.load(Acquire)).for_each(|bit| visit(index * 64 + bit));
        }
    }

    /// Like `for_each`, and removes them.
    #[inline]
    pub fn drain(&self, end: usize, mut visit: impl FnMut(usize)) {
        for (index, word) in self.0.iter().take(end.div_ceil(64)).enumerate() {
            if word.load(Relaxed) != 0 {
                ones(word.swap(0, AcqRel)).for_each(|bit| visit(index * 64 + bit));
            }
        }
    }

    /// Inserts the lowest number that is not a member.
    pub fn claim(&self) -> Option<usize> {
        self.claim_among(0, 1)
    }

    /// The same, within the word `first` and every `step`th after it.
    pub fn claim_among(&self, first: usize, step: usize) -> Option<usize> {
        self.0.iter().enumerate().skip(first).step_by(step).find_map(|(index, word)| {
            let fill = |bits: u64| bits.checked_add(1).map(|next| bits | next);
            let before = word.fetch_update(SeqCst, Relaxed, fill).ok()?;
            Some(index * 64 + before.trailing_ones() as usize)
        })
    }
}

#[repr(C)]
struct Group<const LEAVES: usize> {
    summary: AtomicU64,
    leaves: [AtomicU64; LEAVES],
}

/// A set of up to `64 * FAN * FAN` numbers that costs one load to find empty. Each summary lies
/// before its leaves, so the first 384 numbers share one cache line with all that leads to them.
#[repr(C, align(64))]
pub struct ReadySet<const FAN: usize = 64> {
    summary: AtomicU64,
    groups: [Group<FAN>; FAN],
}

impl<const FAN: usize> Default for ReadySet<FAN> {
    fn default() -> Self {
        let zero = |_| AtomicU64::new(0);
        let group = |_| Group { summary: zero(0), leaves: std::array::from_fn(zero) };
        Self { summary: zero(0), groups: std::array::from_fn(group) }
    }
}

impl<const FAN: usize> ReadySet<FAN> {
    #[inline]
    pub fn insert(&self, number: usize) {
        let (group_index, leaf) = (number / 64 / FAN % FAN, number / 64 % FAN);
        let group = &self.groups[group_index];
        group.leaves[leaf].fetch_or(1 << (number % 64), AcqRel);
        // Checked even if the leaf was not empty: whoever filled it may have died since.
        for (summary, bit) in [(&group.summary, leaf), (&self.summary, group_index)] {
            if summary.load(Acquire) >> bit & 1 == 0 {
                summary.fetch_or(1 << bit, AcqRel);
            }
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.summary.load(Acquire) == 0
    }

    #[inline]
    pub fn drain(&self, mut visit: impl FnMut(usize)) {
        if self.is_empty() {
            return;
        }
        for group_index in ones(self.summary.swap(0, AcqRel)).filter(|&index| index < FAN) {
            let group = &self.groups[group_index];
            for leaf in ones(group.summary.swap(0, AcqRel)).filter(|&index| index < FAN) {
                let base = (group_index * FAN + leaf) * 64;
                ones(group.leaves[leaf].swap(0, AcqRel)).for_each(|bit| visit(base + bit));
            }
        }
    }
}

/// Work for one consumer that may sleep.
#[derive(Default)]
#[repr(C)]
pub struct Inbox<const FAN: usize = 64> {
    pub sleep_flag: SleepFlag,
    pub ready: ReadySet<FAN>,
}

impl<const FAN: usize> Inbox<FAN> {
    /// Returns whether the consumer must be signalled.
    #[inline]
    pub fn post(&self, number: usize) -> bool {
        self.ready.insert(number);
        self.sleep_flag.notify()
    }

    /// Returns whether the consumer may sleep until it is signalled.
    pub fn prepare_sleep(&self) -> bool {
        self.sleep_flag.prepare_sleep(|| self.ready.is_empty())
    }
}
