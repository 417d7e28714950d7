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
//! | A thread in `poll` or `epoll_wait` | An lcore | In the segment | A wake socket |

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};

use crate::sync::{AtomicU32, AtomicU64, fence};

/// The fence that goes between publishing work and looking for sleepers, and between arming a flag
/// and looking for work again.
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

    /// Like `for_each`, but also removes the members that it visits.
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
    #[inline]
    pub fn insert(&self, number: usize) {
        let (group_index, leaf) = (number / 64 / FAN % FAN, number / 64 % FAN);
        let group = &self.groups[group_index];
        group.leaves[leaf].fetch_or(1 << (number % 64), AcqRel);
        // The summaries are checked even if the leaf was not empty, because the process that filled
        // the leaf may have died before it set them.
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

/// The slots that need a consumer's attention, with the flag that says whether it is asleep.
#[derive(Default)]
#[repr(C)]
pub struct Inbox<const FAN: usize = 64> {
    pub sleep_flag: SleepFlag,
    pub ready: ReadySet<FAN>,
}

impl<const FAN: usize> Inbox<FAN> {
    /// Adds `number`, and returns whether the consumer must be signalled.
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
