//! Writing beyond a queue's tail, in any order, and publishing later.
//!
//! TCP so copies a payload straight from its packet, before it knows that the checksum is good or
//! has the bytes that come before it.

use std::sync::atomic::Ordering::Relaxed;

use super::{CHUNK_SIZE, ChunkSource, Cursor, Fifo, Source};

/// The producer's private record of what it holds beyond the tail. While one is open, the queue
/// must not be written in any other way.
#[derive(Clone, Copy, Debug)]
pub struct Draft {
    tail: Cursor,
    /// Where the last write ended, which is where the next one usually starts.
    written_to: Cursor,
    /// The end of the chain's last chunk.
    limit: Cursor,
}

impl Fifo<'_> {
    /// `None` if there is no chunk to be had.
    #[inline]
    pub fn open_draft(&self, chunks: &mut impl ChunkSource) -> Option<Draft> {
        let start = self.trim(chunks).or_else(|| self.begin_chain(chunks))?;
        let tail = Some(self.tail()).filter(|tail| tail.position != start.position);
        let free = tail.map_or(CHUNK_SIZE, |tail| start.since(tail) % CHUNK_SIZE);
        let tail = tail.unwrap_or(start);
        self.producer.has_draft.store(1, Relaxed);
        let limit = Cursor { position: tail.position.wrapping_add(free as u32), ..tail };
        Some(Draft { tail, written_to: tail, limit })
    }

    /// Writes all of `source` at `offset` beyond the tail, or nothing if the chunks run out.
    #[inline]
    pub fn write_draft(
        &self,
        draft: &mut Draft,
        chunks: &mut impl ChunkSource,
        offset: usize,
        source: &mut impl Source,
    ) -> Option<()> {
        let count = source.remaining();
        while draft.limit.since(draft.tail) < offset + count {
            self.trim(chunks);
            let chunk = chunks.take()?;
            self.link(draft.limit.chunk).store(chunk, Relaxed);
            let position = draft.limit.position.wrapping_add(CHUNK_SIZE as u32);
            draft.limit = Cursor { position, chunk };
        }
        draft.written_to = self.walk(self.seek(draft, offset), count, |span| source.fill(span));
        Some(())
    }

    /// Moves the tail over `count` bytes, which must all have been written.
    #[inline]
    pub fn publish(&self, draft: &mut Draft, count: usize) {
        let count = count.min(draft.limit.since(draft.tail));
        let tail = self.seek(draft, count);
        if draft.written_to.since(draft.tail) < count {
            draft.written_to = tail;
        }
        draft.tail = tail;
        if count > 0 {
            tail.store(&self.producer.tail);
        }
    }

    /// Drops what is not published.
    #[inline]
    pub fn close_draft(&self, draft: Draft, chunks: &mut impl ChunkSource) {
        // An empty chain keeps its first chunk, although all of that lies beyond the tail.
        let is_empty = Cursor::load(&self.producer.start).position == draft.tail.position;
        let spare = (draft.limit.since(draft.tail) / CHUNK_SIZE).saturating_sub(is_empty.into());
        if spare > 0 {
            self.give_after(chunks, draft.tail.chunk, spare);
        }
        self.producer.has_draft.store(0, Relaxed);
    }

    #[inline]
    fn seek(&self, draft: &Draft, offset: usize) -> Cursor {
        match offset.checked_sub(draft.written_to.since(draft.tail)) {
            Some(0) => draft.written_to,
            Some(rest) => self.skip(draft.written_to, rest),
            None => self.skip(draft.tail, offset),
        }
    }
}
