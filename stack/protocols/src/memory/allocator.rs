//! An allocator that survives a failed allocation, and the return of freed memory to the system.
//!
//! Rust aborts the process when an allocation fails, and rustls and the collections allocate
//! freely. So the daemon keeps address space in reserve. On a failure the allocator releases the
//! reserve and tries again, and hosts refuse new connections until the reserve is restored.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Mapping;

/// The size of the reserve. glibc grows a thread's heap by 64 MiB, and maps twice that to align it.
pub(super) const RESERVE_BYTES: usize = 160 << 20;

/// The reserve is never written, so it takes no memory. `std`'s mutex does not allocate.
static RESERVE: Mutex<Option<Mapping>> = Mutex::new(None);
static IS_SHORT: AtomicBool = AtomicBool::new(false);

/// The system's allocator, with a reserve for when that fails.
pub struct ReserveAllocator;

impl ReserveAllocator {
    /// Sets the reserve aside, if there is room for it.
    pub fn set_aside() {
        if let Ok(mut reserve) = RESERVE.lock() {
            *reserve = reserve.take().or_else(|| Mapping::new(RESERVE_BYTES));
            IS_SHORT.fetch_and(reserve.is_none(), Relaxed);
        }
    }
}

#[inline]
fn with_reserve(allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let block = allocate();
    if block.is_null() { retry(&allocate) } else { block }
}

#[cold]
fn retry(allocate: &dyn Fn() -> *mut u8) -> *mut u8 {
    // Hold the lock during the retry, or another thread could restore the reserve before it.
    let mut reserve = RESERVE.lock();
    if reserve.as_mut().is_ok_and(|reserve| reserve.take().is_some()) {
        IS_SHORT.store(true, Relaxed);
    }
    allocate()
}

// SAFETY: every call goes to the system's allocator, and one that fails has changed nothing.
unsafe impl GlobalAlloc for ReserveAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        with_reserve(|| unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        with_reserve(|| unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs, and `System` made `block`.
        with_reserve(|| unsafe { System.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are those that `System` needs, and `System` made `block`.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Whether an allocation has failed, and the reserve is in use.
#[inline]
pub(crate) fn is_short() -> bool {
    IS_SHORT.load(Relaxed)
}

pub(crate) fn restore_reserve() {
    if is_short() {
        ReserveAllocator::set_aside();
    }
}

/// Returns free heap pages to the system. glibc otherwise keeps those below a block in use.
pub(crate) fn trim_heap() {
    // SAFETY: `malloc_trim` touches only free memory, under the allocator's own locks.
    unsafe { libc::malloc_trim(0) };
}
