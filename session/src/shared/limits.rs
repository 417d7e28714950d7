//! The sizes of the tables in a segment. Changing one changes the layout.

use std::ops::Range;

/// Half of the slots are for the sockets that an application opens, and half for those that it
/// accepts.
pub const MAX_SLOTS: usize = 1 << 18;
pub const MAX_LCORES: usize = 64;
pub const MAX_PROCESSES: usize = 1 << 14;
/// The most event sets, and also the most waiters.
pub const MAX_WATCHERS: usize = 1 << 14;
/// Linux's default `net.core.somaxconn`.
pub const MAX_BACKLOG: u32 = 4096;

/// The receive chunks that hold accept queues. Chunk 0 stands for no chunk, so its extent is unused.
pub const ACCEPT_CHUNKS: Range<usize> = 64..1 << 14;
/// The chunks that hold bytes and datagrams, in each direction.
pub const DATA_CHUNKS: Range<usize> = ACCEPT_CHUNKS.end..ACCEPT_CHUNKS.end + (1 << 16);
/// The receive chunks that one of `lcores` may use. They start on a new extent.
pub fn lcore_chunks(lcore: usize, lcores: usize) -> Range<usize> {
    let each = DATA_CHUNKS.len() / lcores / 64 * 64;
    let first = DATA_CHUNKS.start + lcore * each;
    first..first + each
}

/// The number of chunks in each direction.
#[cfg(not(loom))]
pub const CHUNKS: usize = DATA_CHUNKS.end;
/// A loom model creates every atomic anew for each interleaving, so it gets only a few chunks.
#[cfg(loom)]
pub const CHUNKS: usize = 5;
