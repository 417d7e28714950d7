//! Creating and mapping a segment: a [`Shared`], followed by the chunks for each direction.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Acquire;

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{Advice, MapFlags, MprotectFlags, ProtFlags};

use super::fifo::{CHUNK_STRIDE, Fifo};
use super::layout::Shared;
use super::limits::CHUNKS;
use super::lock::{Lock, Owner};
use super::slot::Slot;
use super::slot_id::SlotId;
use crate::Errno;

const SEND_DATA: usize = size_of::<Shared>().next_multiple_of(4096);
const RECEIVE_DATA: usize = SEND_DATA + CHUNKS * CHUNK_STRIDE;
const SIZE: usize = RECEIVE_DATA + CHUNKS * CHUNK_STRIDE;

pub struct Segment(NonNull<u8>);

// SAFETY: the mapping is reached only through atomics and raw copies.
unsafe impl Send for Segment {}
// SAFETY: a shared reference gives only those, which other processes use at the same time anyway.
unsafe impl Sync for Segment {}

impl Segment {
    /// Creates a segment and its memfd. The file is sealed, so that no program can shrink it under
    /// the daemon.
    pub fn create() -> Result<(Self, OwnedFd), Errno> {
        let file =
            rustix::fs::memfd_create("fastsock", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::ftruncate(&file, SIZE as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::map(&file)?, file))
    }

    pub fn map(file: impl AsFd) -> Result<Self, Errno> {
        if rustix::fs::fstat(&file)?.st_size != SIZE as i64 {
            return Err(Errno::PROTO);
        }
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let base = unsafe {
            // Access is allowed only after `munlock`, or an earlier `mlockall` would fill in every
            // hole of the sparse file.
            let closed = ProtFlags::empty();
            let base = rustix::mm::mmap(ptr::null_mut(), SIZE, closed, MapFlags::SHARED, file, 0)?;
            let _ = rustix::mm::munlock(base, SIZE);
            rustix::mm::mprotect(base, SIZE, MprotectFlags::READ | MprotectFlags::WRITE)?;
            // A core dump would fill them in too.
            let _ = rustix::mm::madvise(base, SIZE, Advice::LinuxDontDump);
            base
        };
        NonNull::new(base.cast()).map(Self).ok_or(Errno::NOMEM)
    }

    #[inline]
    pub fn slot(&self, id: SlotId) -> &Slot {
        &self.slots[id.index()]
    }

    #[inline]
    pub fn send_lock(&self, id: SlotId) -> &Lock {
        &self.slot(id).own.send_lock
    }

    /// The queue from the application to the stack.
    #[inline]
    pub fn send_fifo(&self, id: SlotId) -> Fifo<'_> {
        let (slot, data) = (self.slot(id), self.0.as_ptr().wrapping_add(SEND_DATA));
        // SAFETY: `SIZE` leaves room for `CHUNKS` strides there, mapped while `self` lives.
        unsafe { Fifo::new(&slot.app.send, &slot.stack.send_head, &self.send_links, data) }
    }

    /// The queue from the stack to the application. For a listener it is the accept queue.
    #[inline]
    pub fn receive_fifo(&self, id: SlotId) -> Fifo<'_> {
        let (slot, data) = (self.slot(id), self.0.as_ptr().wrapping_add(RECEIVE_DATA));
        // SAFETY: `SIZE` ends with `CHUNKS` strides from `RECEIVE_DATA`, mapped while `self` lives.
        unsafe { Fifo::new(&slot.stack.receive, &slot.app.receive_head, &self.receive_links, data) }
    }

    pub fn is_alive(&self, process: Owner) -> bool {
        self.processes[process.index()].life.load(Acquire) == process.0
    }
}

impl Deref for Segment {
    type Target = Shared;

    #[inline]
    fn deref(&self) -> &Shared {
        // SAFETY: the mapping is page-aligned and long enough, and `Shared` is made of atomics,
        // for which any bytes are valid.
        unsafe { self.0.cast().as_ref() }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: all that points into the mapping borrows `self`.
        let _ = unsafe { rustix::mm::munmap(self.0.as_ptr().cast(), SIZE) };
    }
}
