//! Anonymous memory that takes pages only where it is written, and returns them when dropped.
#![allow(unsafe_code)]

use std::ptr::{NonNull, null_mut};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

pub(crate) struct Mapping {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: a mapping owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for Mapping {}

impl Mapping {
    /// `None` if the system refuses.
    pub(crate) fn new(length: usize) -> Option<Self> {
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mmap_anonymous(null_mut(), length, access, flags) }.ok()?;
        Some(Self { start: NonNull::new(start.cast())?, length })
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's own, and whoever borrowed it has been dropped.
        _ = unsafe { munmap(self.start().cast(), self.length) };
    }
}
