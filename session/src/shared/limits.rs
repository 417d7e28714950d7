//! The sizes of the tables in a segment. Changing one changes the layout.

/// Half of the slots are for the sockets that an application opens, and half for those that it
/// accepts.
pub const MAX_SLOTS: usize = 1 << 18;
pub const MAX_LCORES: usize = 64;
pub const MAX_PROCESSES: usize = 1024;
pub const MAX_EVENT_SETS: usize = 512;
pub const MAX_WAKE_SOCKETS: usize = 448;
/// The number of chunks in each direction.
#[cfg(not(loom))]
pub const CHUNKS: usize = 1 << 16;
/// A loom model creates every atomic anew for each interleaving, so it gets only a few chunks.
#[cfg(loom)]
pub const CHUNKS: usize = 5;
