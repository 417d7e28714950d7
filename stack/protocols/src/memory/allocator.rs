//! Surviving a failed allocation, and returning freed memory to the system.
//!
//! Rust ends a process whose allocation fails, and rustls and the collections allocate freely. So
//! the daemon keeps address space in reserve. A failure releases it and tries again, and hosts
//! refuse new connections until the reserve is back.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Mapping;

/// glibc grows a thread's heap by 64 MiB, and maps twice that to align it.
pub const RESERVE_BYTES: usize = 160 << 20;

/// Never written, so it takes no memory. The standard lock does not allocate.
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
    // Held until after the try, or another thread could take the reserve back before it.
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
        // SAFETY: as above.
        with_reserve(|| unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        with_reserve(|| unsafe { System.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Whether an allocation has failed, and the reserve is in use.
#[inline]
pub fn is_short() -> bool {
    IS_SHORT.load(Relaxed)
}

pub fn restore_reserve() {
    if is_short() {
        ReserveAllocator::set_aside();
    }
}

/// glibc keeps freed pages that lie below a block in use, unless it is asked for them.
pub fn trim_heap() {
    // SAFETY: it touches only free memory, under the allocator's own locks.
    unsafe { libc::malloc_trim(0) };
}
