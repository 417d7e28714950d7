//! The wake-up protocol: how one side tells the other that there is work, and makes a system call
//! to wake it only if it is asleep.
//!
//! - The sleeper arms its [`SleepFlag`], calls [`barrier`], looks for work again, and only then
//!   sleeps.
//! - The waker publishes the work, calls [`barrier`], and signals the sleeper if the flag is armed.
//!
//! The two fences make sure that the sleeper sees the work or the waker sees the flag, so no
//! wake-up is lost. `tests/loom/wake.rs` checks this. Nothing here locks or can overflow, and
//! zeroed memory is a valid initial state.
//!
//! | Sleeper | Woken by | Flag | Signal |
//! |---|---|---|---|
//! | An lcore | A program | In its [`Inbox`] | The application's doorbell |
//! | An lcore | Another thread of the daemon | In its `Doorbell` | That doorbell's eventfd |
//! | A thread blocked on one socket | An lcore | In the slot | A futex on the flag |
//! | A thread in `accept`, `poll` or `epoll_wait` | An lcore | In its `Waiter` | A futex on the flag, or a wake socket if it waits for the kernel too |

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};

use crate::prefetch::{Access, prefetch};
use crate::sync::{AtomicU32, AtomicU64, fence};

/// The fence that goes between publishing work and looking for sleepers, and between arming a flag
/// and looking for work again.
#[inline]
pub fn barrier() {
    fence(SeqCst);
}

/// [`barrier`], for work that a read-modify-write has just published. On x86 that is a fence itself
/// (Intel SDM vol. 3, "Locked Instructions Have a Total Order"), which loom cannot know.
#[inline]
pub(crate) fn barrier_after_atomic() {
    if cfg!(all(target_arch = "x86_64", not(loom))) {
        std::sync::atomic::compiler_fence(SeqCst);
    } else {
        barrier();
    }
}

/// The positions of the ones in `word`, lowest first.
#[inline]
pub fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}

/// Says that a thread is asleep, or about to be. The lowest bit is set while the flag is armed. The
/// other bits count wake-ups, so the word can also serve as a futex.
#[derive(Default)]
#[repr(transparent)]
pub struct SleepFlag(AtomicU32);

impl SleepFlag {
    /// Arms the flag, and returns the value that the word keeps until the flag is disarmed.
    pub fn arm(&self) -> u32 {
        let armed = self.0.fetch_or(1, AcqRel) | 1;
        barrier();
        armed
    }

    /// Disarms the flag, and returns whether it was armed. If so, a waker must signal the sleeper.
    #[inline]
    pub fn ring(&self) -> bool {
        let disarmed = |word: u32| (word & 1 == 1).then(|| word.wrapping_add(1));
        self.0.fetch_update(SeqCst, Relaxed, disarmed).is_ok()
    }

    /// The waker's half of the protocol, to be called once the work is published. Returns whether
    /// the sleeper must be signalled.
    #[inline]
    pub fn notify(&self) -> bool {
        barrier();
        self.ring()
    }

    /// Like `ring`, for a waker that may be stopped or killed at any point. It disarms the flag
    /// only after `signal`, so that no other waker relies on a signal that never comes.
    #[inline]
    fn signal_if_armed(&self, signal: impl FnOnce()) {
        let armed = self.0.load(Relaxed);
        if armed & 1 == 1 {
            signal();
            let _ = self.0.compare_exchange(armed, armed.wrapping_add(1), AcqRel, Relaxed);
        }
    }

    /// The sleeper's half of the protocol: arms the flag, and then looks for work with `is_idle`.
    /// Returns whether the caller may sleep until it is signalled.
    pub fn prepare_sleep(&self, is_idle: impl FnOnce() -> bool) -> bool {
        self.arm();
        is_idle()
    }

    /// The word to use as a futex.
    pub fn word(&self) -> &AtomicU32 {
        &self.0
    }
}

/// A bitmap of small numbers. A number that is out of range is never a member.
#[repr(transparent)]
pub struct Mask<const WORDS: usize>([AtomicU64; WORDS]);

impl<const WORDS: usize> Default for Mask<WORDS> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| AtomicU64::new(0)))
    }
}

impl<const WORDS: usize> Mask<WORDS> {
    /// Returns whether the number is new to the set.
    #[inline]
    pub fn insert(&self, number: usize) -> bool {
        let bit = 1 << (number % 64);
        self.0.get(number / 64).is_some_and(|word| word.fetch_or(bit, SeqCst) & bit == 0)
    }

    /// Like `insert`, but leaves the cache line alone if the number is a member.
    #[inline]
    pub fn insert_if_absent(&self, number: usize) {
        if !self.contains(number) {
            self.insert(number);
        }
    }

    /// Inserts or removes a number, for a caller that is the only one to write its word.
    #[inline]
    pub fn set_unshared(&self, number: usize, is_member: bool) {
        if let Some(word) = self.0.get(number / 64) {
            let others = word.load(Relaxed) & !(1 << (number % 64));
            word.store(others | u64::from(is_member) << (number % 64), Relaxed);
        }
    }

    /// Prefetches the number's word, to be written.
    #[inline]
    pub fn prefetch(&self, number: usize) {
        self.0.get(number / 64).inspect(|word| prefetch(*word, Access::Write));
    }

    /// Removes the number, and returns whether it was a member.
    #[inline]
    pub fn take(&self, number: usize) -> bool {
        let bit = 1 << (number % 64);
        self.0.get(number / 64).is_some_and(|word| word.fetch_and(!bit, SeqCst) & bit != 0)
    }

    #[inline]
    pub fn remove(&self, number: usize) {
        if let Some(word) = self.0.get(number / 64) {
            word.fetch_and(!(1 << (number % 64)), SeqCst);
        }
    }

    #[inline]
    pub fn contains(&self, number: usize) -> bool {
        self.0.get(number / 64).is_some_and(|word| word.load(SeqCst) >> (number % 64) & 1 == 1)
    }

    /// Empties a set that nobody is adding to.
    #[inline]
    pub fn clear(&self) {
        self.0.iter().for_each(|word| word.store(0, Relaxed));
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| word.load(SeqCst) == 0)
    }

    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(usize)) {
        (0..WORDS).for_each(|word| self.in_word(word).for_each(&mut visit));
    }

    /// The members from `64 * word` to 63 more.
    #[inline]
    pub fn in_word(&self, word: usize) -> impl Iterator<Item = usize> + use<WORDS> {
        ones(self.0.get(word).map_or(0, |it| it.load(SeqCst))).map(move |bit| word * 64 + bit)
    }

    /// The numbers in `range` that are not members, lowest first.
    #[inline]
    pub fn absent(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        let in_word = |word: usize| ones(!self.0[word].load(Relaxed)).map(move |it| word * 64 + it);
        let words = range.start / 64..range.end.div_ceil(64).min(WORDS);
        words.flat_map(in_word).filter(move |number| range.contains(number))
    }

    /// Inserts the lowest number that is not a member.
    pub fn claim(&self) -> Option<usize> {
        self.claim_among(0, 1)
    }

    /// Like `claim`, but looks only in word `first` and in every `step`th word after it.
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

/// A three-level bitmap of up to `64 * FAN * FAN` numbers, which costs one load to find empty. Each
/// summary word lies before its leaves, so the first 384 numbers share one cache line with their
/// summaries.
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
    /// Returns whether the number is new to the set.
    #[inline]
    pub fn insert(&self, number: usize) -> bool {
        let (group_index, leaf) = (number / 64 / FAN % FAN, number / 64 % FAN);
        let group = &self.groups[group_index];
        let member = 1 << (number % 64);
        let is_new = group.leaves[leaf].fetch_or(member, AcqRel) & member == 0;
        // The summaries are checked even if the leaf was not empty, because the process that filled
        // the leaf may have died before it set them.
        for (summary, bit) in [(&group.summary, leaf), (&self.summary, group_index)] {
            if summary.load(Acquire) >> bit & 1 == 0 {
                summary.fetch_or(1 << bit, AcqRel);
            }
        }
        is_new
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

/// The slots that need a consumer's attention, with the flag that says whether it is asleep.
#[derive(Default)]
#[repr(C)]
pub struct Inbox<const FAN: usize = 64> {
    pub sleep_flag: SleepFlag,
    pub ready: ReadySet<FAN>,
}

impl<const FAN: usize> Inbox<FAN> {
    /// Adds `number`, and calls `signal` if the consumer is asleep. Returns whether the number is new
    /// to the inbox.
    #[inline]
    pub fn post(&self, number: usize, signal: impl FnOnce()) -> bool {
        let is_new = self.ready.insert(number);
        barrier_after_atomic();
        self.sleep_flag.signal_if_armed(signal);
        is_new
    }

    /// Returns whether the consumer may sleep until it is signalled.
    pub fn prepare_sleep(&self) -> bool {
        self.sleep_flag.prepare_sleep(|| self.ready.is_empty())
    }
}

/// Puts the numbers that were drained from a [`ReadySet`] in the order of their arrival.
#[derive(Default)]
pub struct Arrivals {
    /// Each has a time above a number, since plain integers sort fastest.
    entries: Vec<u64>,
}

impl Arrivals {
    #[inline]
    pub fn push(&mut self, number: usize) {
        self.entries.push(number as u64);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Removes the numbers, sorted by `time_of`, a wrapping clock.
    #[inline]
    pub fn drain(&mut self, time_of: impl Fn(usize) -> u32) -> impl Iterator<Item = usize> {
        if let [first, _, ..] = self.entries[..] {
            let earliest = time_of(first as usize).wrapping_sub(1 << 31);
            for entry in &mut self.entries {
                *entry |= u64::from(time_of(*entry as usize).wrapping_sub(earliest)) << 32;
            }
            self.entries.sort_unstable();
        }
        self.entries.drain(..).map(|entry| entry as u32 as usize)
    }
}
