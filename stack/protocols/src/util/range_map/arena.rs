//! Memory that is only appended to, so that each version of a map can share the nodes of the last.

#![allow(unsafe_code)]

use std::alloc::{Layout, handle_alloc_error};
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

const HUGE_PAGE: usize = 2 << 20;

/// The words that one version sees. They start on a page, and never change.
pub(super) struct Arena {
    mapping: Arc<Mapping>,
    len: usize,
}

impl Arena {
    /// The capacity beyond `words` takes no memory until it is used.
    pub(super) fn new(words: &[u32], capacity: usize, wants_huge_pages: bool) -> Self {
        let mapping = Mapping::new(capacity.max(words.len()).max(1), wants_huge_pages);
        Self { mapping: Arc::new(mapping), len: 0 }.extended(words).expect("there is room")
    }

    /// A version with `words` appended. `None` if they do not fit, or this is not the newest one.
    pub(super) fn extended(&self, words: &[u32]) -> Option<Self> {
        let Mapping { start, capacity, claimed, .. } = &*self.mapping;
        let len = Some(self.len + words.len()).filter(|len| len <= capacity)?;
        claimed.compare_exchange(self.len, len, Relaxed, Relaxed).ok()?;
        // SAFETY: the place is within the mapping, no version sees it yet, and the exchange has
        // given it to this call alone.
        unsafe { start.add(self.len).copy_from_nonoverlapping(words.as_ptr(), words.len()) };
        Some(Self { mapping: self.mapping.clone(), len })
    }

    #[inline(always)]
    pub(super) fn words(&self) -> &[u32] {
        // SAFETY: these words were written before this version was made, and never are again.
        unsafe { std::slice::from_raw_parts(self.mapping.start, self.len) }
    }
}

struct Mapping {
    address: *mut c_void,
    bytes: usize,
    start: *mut u32,
    /// The number of words from `start`.
    capacity: usize,
    /// The length of the newest version.
    claimed: AtomicUsize,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: each word has one writer, which has finished before any reader can reach the word.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(capacity: usize, wants_huge_pages: bool) -> Self {
        let alignment = if wants_huge_pages { HUGE_PAGE } else { 1 };
        let usable = (capacity * size_of::<u32>()).next_multiple_of(alignment);
        let (bytes, access) = (usable + alignment - 1, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping at an address of the kernel's choice touches nothing else.
        let address =
            unsafe { mm::mmap_anonymous(std::ptr::null_mut(), bytes, access, MapFlags::PRIVATE) };
        let address = address.unwrap_or_else(|_| {
            handle_alloc_error(Layout::array::<u32>(capacity).unwrap_or(Layout::new::<u32>()))
        });
        let start = address.map_addr(|address| address.next_multiple_of(alignment));
        if wants_huge_pages {
            // SAFETY: the pages lie within the mapping, and this advice leaves their contents alone.
            _ = unsafe { mm::madvise(start, usable, Advice::LinuxHugepage) };
        }
        let capacity = usable / size_of::<u32>();
        Self { address, bytes, start: start.cast(), capacity, claimed: AtomicUsize::new(0) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the last version that could read the mapping has gone.
        _ = unsafe { mm::munmap(self.address, self.bytes) };
    }
}
