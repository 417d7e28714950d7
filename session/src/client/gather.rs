//! Several buffers as one source of bytes, for vectored writes.

use std::iter::Fuse;

use crate::shared::{Source, Span};

/// A [`Source`] that gives the bytes of each of its buffers in order.
pub struct Gather<'a, I> {
    current: &'a [u8],
    rest: Fuse<I>,
    remaining: usize,
}

impl<'a, I: Iterator<Item = &'a [u8]> + Clone> Gather<'a, I> {
    pub fn new(buffers: I) -> Self {
        let remaining = buffers.clone().map(<[u8]>::len).fold(0, usize::saturating_add);
        Self { current: &[], rest: buffers.fuse(), remaining }
    }
}

impl<'a, I: Iterator<Item = &'a [u8]>> Source for Gather<'a, I> {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn fill(&mut self, span: Span) -> usize {
        let mut filled = self.current.fill(span);
        while self.current.is_empty()
            && let Some(next) = self.rest.next()
        {
            self.current = next;
            filled += self.current.fill(span.skip(filled));
        }
        self.remaining -= filled;
        filled
    }
}
