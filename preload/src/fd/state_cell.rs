//! Where an epoll instance keeps its state.
//!
//! A process's first instances have numbered cells that are never freed. `epoll_ctl` can then go from
//! a descriptor to the state's lock without the table's lock, which all threads share, and without
//! counting a reference.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard, OnceLock};

use fastsock_session::client;

use super::epoll::State;
use super::lookup;

/// The number of every cell beyond the numbered ones.
pub(super) const UNNUMBERED: usize = 256;

static CELLS: [OnceLock<&'static Mutex<State>>; UNNUMBERED] = [const { OnceLock::new() }; _];
static IS_TAKEN: [AtomicBool; UNNUMBERED] = [const { AtomicBool::new(false) }; _];

pub(super) enum StateCell {
    Numbered(usize, &'static Mutex<State>),
    Own(Box<Mutex<State>>),
}

impl Default for StateCell {
    fn default() -> Self {
        let take = |(number, is_taken): (usize, &AtomicBool)| {
            (!is_taken.load(Relaxed) && !is_taken.swap(true, Acquire)).then_some(())?;
            let state = *CELLS[number].get_or_init(|| Box::leak(Box::default()));
            // A thread may have locked the cell, by a closed descriptor, just as another forked. In the
            // child it then stays locked.
            let is_usable = state.try_lock().is_ok();
            is_taken.store(is_usable, Release);
            is_usable.then_some(Self::Numbered(number, state))
        };
        IS_TAKEN.iter().enumerate().find_map(take).unwrap_or_else(|| Self::Own(Box::default()))
    }
}

impl StateCell {
    pub(super) fn number(&self) -> usize {
        if let Self::Numbered(number, _) = self { *number } else { UNNUMBERED }
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        match self {
            Self::Numbered(_, state) => client::lock(state),
            Self::Own(state) => client::lock(state),
        }
    }
}

impl Drop for StateCell {
    fn drop(&mut self) {
        let state = std::mem::take(&mut *self.lock());
        drop(state);
        IS_TAKEN.get(self.number()).inspect(|is_taken| is_taken.store(false, Release));
    }
}

/// Locks the state of the instance behind `fd`, if that has a numbered cell.
#[inline(always)]
pub(super) fn lock_by_descriptor(fd: c_int) -> Option<MutexGuard<'static, State>> {
    let number = lookup::epoll_cell(fd)?;
    let state = client::lock(CELLS.get(number)?.get()?);
    // The instance may have been closed meanwhile, and its cell given to another.
    (lookup::epoll_cell(fd) == Some(number)).then_some(state)
}
