//! The client's own descriptors. They sit high, out of the way of the program's numbering, are
//! known so that its `close` loops can be made to miss them, and move if it wants their number.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicI32, AtomicUsize};

use rustix::process::Resource;

use crate::Errno;

const CAPACITY: usize = 4096;
/// Higher would make the kernel grow the descriptor table, and every fork copy it.
const CEILING: u64 = 1024;
const HEADROOM: u64 = 64;

/// Each holds a descriptor plus one, or 0.
static CELLS: [AtomicI32; CAPACITY] = [const { AtomicI32::new(0) }; CAPACITY];
static CELLS_USED: AtomicUsize = AtomicUsize::new(0);

/// A place for one hidden descriptor. All zeros is empty.
#[derive(Default)]
pub struct HiddenFd(AtomicUsize);

impl HiddenFd {
    pub const fn empty() -> Self {
        Self(AtomicUsize::new(0))
    }

    pub fn new(fd: OwnedFd) -> Result<Self, Errno> {
        let hidden = Self::default();
        hidden.set(fd).map(|()| hidden)
    }

    /// Closes the one that was here.
    pub fn set(&self, fd: OwnedFd) -> Result<(), Errno> {
        let fd = lift(&fd).unwrap_or(fd);
        let claim = |cell: &AtomicI32| {
            cell.compare_exchange(0, fd.as_raw_fd() + 1, AcqRel, Acquire).is_ok()
        };
        let index = CELLS.iter().position(claim).ok_or(Errno::MFILE)?;
        let _owned_by_the_cell = fd.into_raw_fd();
        CELLS_USED.fetch_max(index + 1, AcqRel);
        close_cell(self.0.swap(index + 1, AcqRel));
        Ok(())
    }

    /// Closes the one that was here, and leaves `other` empty.
    pub fn take_from(&self, other: &Self) {
        close_cell(self.0.swap(other.0.swap(0, AcqRel), AcqRel));
    }

    #[inline]
    pub fn get(&self) -> Option<BorrowedFd<'_>> {
        let fd = CELLS.get(self.0.load(Acquire).checked_sub(1)?)?.load(Acquire) - 1;
        // SAFETY: the cell owns the descriptor. If another thread closes it meanwhile, calls on it
        // fail as they would for the program's own.
        (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })
    }

    #[inline]
    pub fn close(&self) {
        if self.0.load(Acquire) != 0 {
            close_cell(self.0.swap(0, AcqRel));
        }
    }
}

impl Drop for HiddenFd {
    fn drop(&mut self) {
        self.close();
    }
}

fn close_cell(number: usize) {
    if let Some(cell) = number.checked_sub(1).map(|index| &CELLS[index]) {
        // SAFETY: the cell owned the descriptor, and no longer names it.
        unsafe { rustix::io::close(cell.swap(0, AcqRel) - 1) };
    }
}

fn lift(fd: impl std::os::fd::AsFd) -> Result<OwnedFd, Errno> {
    let limit =
        rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(CEILING).min(CEILING);
    let floors = [limit.saturating_sub(HEADROOM).max(limit / 2), limit / 2, 3];
    let lifted = floors.map(|floor| floor as RawFd).into_iter();
    lifted
        .filter_map(|floor| rustix::io::fcntl_dupfd_cloexec(&fd, floor).ok())
        .next()
        .ok_or(Errno::MFILE)
}

fn cells() -> &'static [AtomicI32] {
    &CELLS[..CELLS_USED.load(Acquire)]
}

pub fn all() -> impl Iterator<Item = RawFd> {
    cells().iter().map(|cell| cell.load(Acquire) - 1).filter(|&fd| fd >= 0)
}

#[inline]
pub fn contains(fd: RawFd) -> bool {
    all().any(|hidden| hidden == fd)
}

/// Frees the number `fd` for the program, if it is one of ours.
pub fn evict(fd: RawFd) -> Result<(), Errno> {
    if let Some(cell) = cells().iter().find(|cell| fd >= 0 && cell.load(Acquire) - 1 == fd) {
        // SAFETY: the cell owns `fd` until it is given the copy instead.
        unsafe {
            cell.store(lift(BorrowedFd::borrow_raw(fd))?.into_raw_fd() + 1, Release);
            rustix::io::close(fd);
        }
    }
    Ok(())
}
