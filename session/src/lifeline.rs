//! The lifeline: one word, shared with every program, that says whether the daemon is running.
//!
//! It is a robust futex that a thread of the daemon holds, so the kernel marks it however the daemon
//! dies. A program can thus check on the daemon without a system call, and a thread that sleeps on a
//! futex of its own need not wake up to check.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::thread::futex;

use crate::Errno;

const SIZE: usize = size_of::<AtomicU32>();

/// A view of the word. It is read-only in a program.
pub struct Lifeline(NonNull<AtomicU32>);

// SAFETY: the mapping holds only an atomic.
unsafe impl Send for Lifeline {}
// SAFETY: as above.
unsafe impl Sync for Lifeline {}

impl Lifeline {
    pub fn map(file: impl AsFd) -> Result<Self, Errno> {
        Self::map_with(file, ProtFlags::READ)
    }

    fn map_with(file: impl AsFd, access: ProtFlags) -> Result<Self, Errno> {
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let base =
            unsafe { rustix::mm::mmap(ptr::null_mut(), SIZE, access, MapFlags::SHARED, file, 0) };
        NonNull::new(base?.cast()).map(Self).ok_or(Errno::NOMEM)
    }

    #[inline]
    pub fn word(&self) -> &AtomicU32 {
        // SAFETY: the word is mapped while `self` lives.
        unsafe { self.0.as_ref() }
    }

    /// The word's value while the daemon runs, and `None` afterwards.
    #[inline]
    pub fn value_if_running(&self) -> Option<u32> {
        Some(self.word().load(Acquire)).filter(|value| value & futex::OWNER_DIED == 0)
    }

    /// The kernel wakes only one sleeper when the daemon dies, so that one must wake the others.
    pub fn wake_all(&self) {
        let _ = futex::wake(self.word(), futex::Flags::empty(), i32::MAX as u32);
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        // SAFETY: all that points into the mapping borrows `self`.
        let _ = unsafe { rustix::mm::munmap(self.0.as_ptr().cast(), SIZE) };
    }
}

/// The kernel's `robust_list_head`, followed by its only entry.
#[derive(Default)]
#[repr(C)]
struct RobustList {
    first: AtomicUsize,
    /// The distance from an entry to its futex.
    futex_offset: AtomicUsize,
    pending: AtomicUsize,
    /// The entry, which points back at the head.
    entry: AtomicUsize,
}

/// The daemon's side. Dropping it tells every program that the daemon has stopped.
pub struct LifelineOwner {
    lifeline: Lifeline,
    file: OwnedFd,
    /// It is leaked, because the kernel reads it when the thread ends.
    list: &'static RobustList,
}

impl LifelineOwner {
    pub fn new() -> Result<Self, Errno> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = rustix::fs::memfd_create("lifeline", flags)?;
        rustix::fs::ftruncate(&file, SIZE as u64)?;
        let lifeline = Lifeline::map_with(&file, ProtFlags::READ | ProtFlags::WRITE)?;
        let seals = SealFlags::FUTURE_WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        rustix::fs::fcntl_add_seals(&file, seals)?;
        Ok(Self { lifeline, file, list: Box::leak(Box::default()) })
    }

    /// Has the kernel mark the word when the calling thread ends. This replaces the C library's list
    /// for the thread, which must therefore use no robust mutex.
    pub fn bind_to_this_thread(&self) {
        let (head, entry) = (ptr::from_ref(self.list).addr(), self.list.entry.as_ptr().addr());
        let thread = rustix::thread::gettid().as_raw_nonzero().get().unsigned_abs();
        self.lifeline.word().store(thread | futex::WAITERS, Release);
        self.list.futex_offset.store(self.lifeline.0.addr().get().wrapping_sub(entry), Release);
        self.list.entry.store(head, Release);
        self.list.first.store(entry, Release);
        // SAFETY: the list is well formed, and is never freed.
        unsafe { libc::syscall(libc::SYS_set_robust_list, head, 3 * size_of::<usize>()) };
    }

    /// The file from which programs map the word.
    pub fn file(&self) -> &OwnedFd {
        &self.file
    }
}

impl Drop for LifelineOwner {
    fn drop(&mut self) {
        self.list.first.store(ptr::from_ref(self.list).addr(), Release);
        self.lifeline.word().store(futex::OWNER_DIED, Release);
        self.lifeline.wake_all();
    }
}
