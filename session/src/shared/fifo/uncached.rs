//! Writing to a queue with non-temporal stores, which go to memory and not to the writer's cache.

use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

use super::{Source, Span};
use crate::prefetch::CACHE_LINE;

/// A source of bytes that are written past the cache. [`Uncached::fence`] must come between the write and
/// its publication.
pub struct Uncached<'a>(pub &'a [u8]);

impl Uncached<'_> {
    /// Orders this thread's non-temporal stores before its later ones, which nothing else does.
    #[inline]
    pub fn fence() {
        // SAFETY: every x86-64 CPU has the instruction.
        unsafe { _mm_sfence() }
    }
}

impl Source for Uncached<'_> {
    fn remaining(&self) -> usize {
        self.0.len()
    }

    /// A partial cache line is written in the usual way, since memory would have to merge it.
    #[inline]
    fn fill(&mut self, span: Span) -> usize {
        let head = self.0.fill(span.take(span.start.addr().wrapping_neg() % CACHE_LINE));
        let span = span.skip(head);
        let (lines, rest) = self.0.split_at(self.0.len().min(span.len) / CACHE_LINE * CACHE_LINE);
        for (nth, bytes) in lines.as_chunks::<{ size_of::<__m128i>() }>().0.iter().enumerate() {
            // SAFETY: `lines` is no longer than the span, which is in a mapped chunk and is now aligned.
            unsafe {
                let vector = _mm_loadu_si128(bytes.as_ptr().cast());
                _mm_stream_si128(span.start.cast::<__m128i>().add(nth), vector);
            }
        }
        self.0 = rest;
        head + lines.len() + self.0.fill(span.skip(lines.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fills_what_a_slice_would_at_any_alignment() {
        let mut random = fastrand::Rng::with_seed(1);
        let bytes: Vec<u8> = (0..400).map(|_| random.u8(1..)).collect();
        for _ in 0..5000 {
            let (at, room, len) = (random.usize(..100), random.usize(..400), random.usize(..400));
            let mut memory = [0u8; 600];
            let start = memory[at..].as_mut_ptr();
            let mut source = Uncached(&bytes[..len]);
            let count = source.fill(Span { start, len: room, memory: Default::default() });
            Uncached::fence();
            assert_eq!((count, source.0), (len.min(room), &bytes[count..len]));
            assert_eq!(memory[at..at + count], bytes[..count]);
            assert_eq!(memory.iter().filter(|&&byte| byte != 0).count(), count);
        }
    }
}
