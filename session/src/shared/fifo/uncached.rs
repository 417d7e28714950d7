//! Writing to a queue with non-temporal stores, which go to memory and not to the writer's cache.

use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

use super::{Source, Span};
use crate::prefetch::CACHE_LINE;

/// A source of bytes that are written past the cache. [`Uncached::fence`] must come between the write and
/// its publication.
pub struct Uncached<'a, I> {
    part: &'a [u8],
    later_parts: I,
    remaining: usize,
}

impl<'a, I: Iterator<Item = &'a [u8]> + Clone> Uncached<'a, I> {
    #[inline]
    pub fn new(parts: I) -> Self {
        Self { part: &[], remaining: parts.clone().map(<[u8]>::len).sum(), later_parts: parts }
    }

    /// The next bytes, up to `most`, as far as they are contiguous. Some must remain.
    #[inline(always)]
    fn take(&mut self, most: usize) -> &'a [u8] {
        while self.part.is_empty() {
            self.part = self.later_parts.next().expect("`remaining` has counted more");
        }
        let front;
        (front, self.part) = self.part.split_at(most.min(self.part.len()));
        self.remaining -= front.len();
        front
    }

    #[inline(always)]
    fn fill_cached(&mut self, mut span: Span) {
        while span.len > 0 {
            span = span.skip(self.take(span.len).fill(span));
        }
    }

    /// The next cache line's worth of bytes, which lies in more than one part.
    #[inline(always)]
    fn gather_line(&mut self) -> [u8; CACHE_LINE] {
        let (mut line, mut done) = ([0; CACHE_LINE], 0);
        while done < CACHE_LINE {
            let bytes = self.take(CACHE_LINE - done);
            line[done..][..bytes.len()].copy_from_slice(bytes);
            done += bytes.len();
        }
        line
    }
}

impl Uncached<'_, ()> {
    /// Orders this thread's non-temporal stores before its later ones, which nothing else does.
    #[inline]
    pub fn fence() {
        // SAFETY: every x86-64 CPU has the instruction.
        unsafe { _mm_sfence() }
    }
}

impl<'a, I: Iterator<Item = &'a [u8]> + Clone> Source for Uncached<'a, I> {
    fn remaining(&self) -> usize {
        self.remaining
    }

    /// A partial cache line is written in the usual way, since memory would have to merge it.
    #[inline]
    fn fill(&mut self, span: Span) -> usize {
        let whole = span.take(self.remaining);
        let head = whole.take(whole.start.addr().wrapping_neg() % CACHE_LINE);
        self.fill_cached(head);
        let mut span = whole.skip(head.len);
        while span.len >= CACHE_LINE {
            let contiguous = self.part.len().min(span.len) / CACHE_LINE * CACHE_LINE;
            let gathered;
            let lines = if contiguous > 0 {
                self.take(contiguous)
            } else {
                gathered = self.gather_line();
                &gathered
            };
            for (nth, bytes) in lines.as_chunks::<{ size_of::<__m128i>() }>().0.iter().enumerate() {
                // SAFETY: `lines` is no longer than the span, which is in a mapped chunk and is aligned.
                unsafe {
                    let vector = _mm_loadu_si128(bytes.as_ptr().cast());
                    _mm_stream_si128(span.start.cast::<__m128i>().add(nth), vector);
                }
            }
            span = span.skip(lines.len());
        }
        self.fill_cached(span);
        whole.len
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shared::Parts;

    #[test]
    fn parts_fill_what_one_slice_would_at_any_alignment() {
        let mut random = fastrand::Rng::with_seed(1);
        let bytes: Vec<u8> = (0..400).map(|_| random.u8(1..)).collect();
        for _ in 0..5000 {
            let (at, room, len) = (random.usize(..100), random.usize(..400), random.usize(..400));
            let mut parts: Vec<_> = bytes[..len].chunks(random.usize(1..200)).collect();
            let copy = parts.clone();
            let sources: [&mut dyn Source; 2] = [
                &mut Uncached::new(copy.iter().copied()),
                &mut Parts::new(&mut parts, Source::remaining),
            ];
            for source in sources {
                let mut memory = [0u8; 600];
                let start = memory[at..].as_mut_ptr();
                let span = Span { start, len: room, memory: Default::default() };
                let first = source.fill(span.take(random.usize(..400)));
                let count = first + source.fill(span.skip(first));
                Uncached::fence();
                assert_eq!((count, source.remaining()), (len.min(room), len - count));
                assert_eq!(memory[at..at + count], bytes[..count]);
                assert_eq!(memory.iter().filter(|&&byte| byte != 0).count(), count);
            }
        }
    }
}
