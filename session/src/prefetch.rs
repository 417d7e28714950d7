//! Asking early for cache lines that the other side has written. Such a line can take 250 ns to come
//! from another CPU, so the misses must overlap with each other and with work.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

pub const CACHE_LINE: usize = 64;

/// What is about to be done to the memory.
#[derive(Clone, Copy)]
pub enum Access {
    Read,
    Write,
}

#[inline(always)]
pub fn prefetch<T>(item: &T, access: Access) {
    prefetch_bytes(std::ptr::from_ref(item).cast(), size_of::<T>(), access);
}

/// Any address is harmless.
#[inline(always)]
pub fn prefetch_bytes(start: *const u8, count: usize, access: Access) {
    for nth in 0..count.div_ceil(CACHE_LINE) {
        let line = start.wrapping_add(nth * CACHE_LINE);
        // SAFETY: a prefetch accesses nothing, and a CPU that lacks `prefetchw` skips it.
        unsafe {
            match access {
                Access::Read => _mm_prefetch::<_MM_HINT_T0>(line.cast()),
                Access::Write => {
                    asm!("prefetchw [{}]", in(reg) line.addr(), options(nomem, nostack, preserves_flags))
                }
            }
        }
    }
}
