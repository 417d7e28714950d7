//! Asking early for a cache line that the other side has written, so that several misses overlap.
#![allow(unsafe_code)]

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

#[inline(always)]
pub fn prefetch<T>(item: &T) {
    // SAFETY: a prefetch accesses nothing, and every x86-64 CPU has the instruction.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(item).cast()) }
}
