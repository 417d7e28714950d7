//! Creating and mapping a segment: a [`Header`], followed by its tables.
#![allow(unsafe_code)]

use std::ops::{Deref, Range};
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{MemfdFlags, SealFlags};

use super::chunk_states::{ChunkStates, Direction};
use super::details::{Details, ValueCell};
use super::fifo::{ChunkTable, Fifo};
use super::holds::{Holds, Tally};
use super::layout::{Header, LcoreInbox, SharedEventSet, Waiter};
use super::limits::{
    ACCEPT_CHUNKS, DATA_CHUNKS, MAX_LCORES, MAX_PROCESSES, MAX_SLOTS, MAX_WATCHERS, lcore_chunks,
};
use super::lock::{Lock, Owner};
use super::slot::Slot;
use super::slot_id::SlotId;
use super::table::{Backing, Mapping, Table, map_shared};
use super::watchers::{HighWatchers, WatcherSet};
use crate::hidden_fd::HiddenFd;
use crate::wake::Inbox;
use crate::{Errno, MAX_MEMBERSHIPS};

/// Declares the tables in the order in which they follow the header.
macro_rules! tables {
    ($($name:ident: $table:ty,)*) => {
        struct Tables { $($name: $table,)* }

        const SIZE: usize = size_of::<Header>() $(+ <$table>::SIZE)*;

        impl Tables {
            /// `backing` says where the table at an offset lies.
            ///
            /// # Safety
            /// It must lie in a segment.
            unsafe fn new(backing: impl Fn(usize) -> Backing) -> Self {
                let mut end = size_of::<Header>();
                let mut next = |size| {
                    end += size;
                    backing(end - size)
                };
                // SAFETY: the items are made of atomics, or are reached only by raw copies.
                unsafe { Self { $($name: <$table>::new(next(<$table>::SIZE)),)* } }
            }
        }
    };
}

tables! {
    // This is first, so that `map_holds` knows its offset.
    holds: Table<Holds, MAX_PROCESSES, 64>,
    inboxes: Table<LcoreInbox, MAX_LCORES, 1>,
    waiters: Table<Waiter, MAX_WATCHERS, 1024>,
    event_sets: Table<SharedEventSet, MAX_WATCHERS, 16>,
    tallies: Table<Tally, MAX_SLOTS, 8192>,
    slots: Table<Slot, MAX_SLOTS, 512>,
    high_watchers: Table<[HighWatchers; 2], MAX_SLOTS, 256>,
    details: Table<Details, MAX_SLOTS, 512>,
    memberships: Table<ValueCell<8>, MAX_MEMBERSHIPS, 1024>,
    send_chunks: ChunkTable,
    receive_chunks: ChunkTable,
}

pub struct Segment {
    header: NonNull<Header>,
    tables: Tables,
    /// The file from which a program maps extents. `None` if the segment is mapped whole.
    file: Option<Arc<HiddenFd>>,
}

// SAFETY: the mappings are reached only through atomics and raw copies.
unsafe impl Send for Segment {}
// SAFETY: a shared reference gives only those, which other processes use at the same time anyway.
unsafe impl Sync for Segment {}

impl Segment {
    /// Creates a segment's memfd. It is sealed, so that no program can shrink it under the daemon.
    pub fn create_file() -> Result<OwnedFd, Errno> {
        let file =
            rustix::fs::memfd_create("fastsock", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::ftruncate(&file, SIZE as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(file)
    }

    /// Creates a segment whose send queues may use `send_chunks` chunks, and maps it whole.
    pub fn create(send_chunks: usize) -> Result<(Self, OwnedFd), Errno> {
        let file = Self::create_file()?;
        let segment = Self::map_whole(&file)?;
        segment.send_chunks.store(send_chunks.min(DATA_CHUNKS.len()) as u32, Relaxed);
        segment.process_claims.claim(Owner::DAEMON);
        segment.processes[Owner::DAEMON.index()].store(Owner::DAEMON.0, Relaxed);
        Ok((segment, file))
    }

    /// Maps all of a segment, as the daemon does. No lookup in it can fail.
    pub fn map_whole(file: impl AsFd) -> Result<Self, Errno> {
        let base = Self::map_start(file, SIZE)?;
        // SAFETY: the mapping has `SIZE` bytes, and ends only after the tables.
        let tables = unsafe { Tables::new(|offset| Backing::Whole(base.add(offset))) };
        Ok(Self { header: base.cast(), tables, file: None })
    }

    /// Maps a segment's header, and the rest as it is needed.
    pub fn map_as_needed(file: OwnedFd) -> Result<Self, Errno> {
        let file = Arc::new(HiddenFd::new(file)?);
        let base = Self::map_start(file.get().ok_or(Errno::BADF)?, size_of::<Header>())?;
        // SAFETY: the file is a segment's.
        let tables = unsafe { Tables::new(|offset| Backing::File(file.clone(), offset)) };
        Ok(Self { header: base.cast(), tables, file: Some(file) })
    }

    fn map_start(file: impl AsFd, len: usize) -> Result<NonNull<u8>, Errno> {
        let is_segment = rustix::fs::fstat(&file)?.st_size == SIZE as i64;
        if is_segment { map_shared(file, 0, len) } else { Err(Errno::PROTO) }
    }

    /// Maps what reading, writing and accepting will need, for a process that is about to give up
    /// the right to. Of each table or pool it maps at most `most` items.
    pub(crate) fn map_ahead(&self, lcores: usize, most: usize) {
        let Tables { waiters, tallies, slots, details, send_chunks, receive_chunks, .. } =
            &self.tables;
        let front = |all: Range<usize>| all.start..all.start + all.len().min(most);
        waiters.map_range(0..most);
        tallies.map_range(0..most);
        slots.map_range(0..most);
        details.map_range(0..most);
        send_chunks.map_range(front(DATA_CHUNKS));
        let pools = (0..lcores).map(|lcore| lcore_chunks(lcore, lcores)).chain([ACCEPT_CHUNKS]);
        pools.for_each(|chunks| receive_chunks.map_range(front(chunks)));
    }

    /// Closes the file, after which no more extents can be mapped.
    pub(crate) fn close_file(&self) {
        self.file.iter().for_each(|file| file.close());
    }

    /// A mapping of one process's holds alone. A parent that kept each child's mapped would pass
    /// thousands of mappings on to later children.
    pub(crate) fn map_holds(&self, process: Owner) -> Result<Mapping<Holds>, Errno> {
        let file = self.file.as_ref().and_then(|file| file.get()).ok_or(Errno::BADF)?;
        // SAFETY: `Holds` is made of atomics.
        unsafe { Mapping::new(file, size_of::<Header>() + process.index() * size_of::<Holds>()) }
    }

    /// The holds of the process with this index. The segment must be mapped whole.
    #[inline]
    pub fn holds(&self, index: usize) -> &Holds {
        self.tables.holds.get(index).expect("the segment is mapped whole")
    }

    pub(super) fn discard_holds(&self, index: usize) {
        self.tables.holds.discard(index..index + 1);
    }

    /// A slot of a segment that is mapped whole, or one that `try_slot` has returned before.
    #[inline]
    pub fn slot(&self, id: SlotId) -> &Slot {
        self.try_slot(id).expect("the slot is mapped")
    }

    /// Gives `None` if the process has no address space left, as the other lookups do.
    #[inline]
    pub fn try_slot(&self, id: SlotId) -> Option<&Slot> {
        self.tables.slots.get(id.index())
    }

    #[inline]
    pub fn details(&self, id: SlotId) -> Option<&Details> {
        self.tables.details.get(id.index())
    }

    /// An entry of the table in which the application notes its multicast memberships.
    pub(crate) fn membership(&self, index: usize) -> Option<&ValueCell<8>> {
        self.tables.memberships.get(index)
    }

    #[inline]
    pub fn tally(&self, id: SlotId) -> Option<&Tally> {
        self.tables.tallies.get(id.index())
    }

    #[inline]
    pub fn inbox(&self, lcore: usize) -> Option<&Inbox> {
        self.tables.inboxes.get(lcore).map(|inbox| &inbox.0)
    }

    #[inline]
    pub fn waiter(&self, number: usize) -> Option<&Waiter> {
        self.tables.waiters.get(number)
    }

    #[inline]
    pub fn event_set(&self, number: usize) -> Option<&SharedEventSet> {
        self.tables.event_sets.get(number)
    }

    /// The event sets that a session is in.
    #[inline]
    pub fn event_sets_of<'a>(
        &'a self,
        id: SlotId,
    ) -> WatcherSet<'a, impl Fn() -> Option<&'a HighWatchers>> {
        WatcherSet::new(&self.slot(id).watchers.event_sets, move || self.high_watchers(id, 0))
    }

    /// The waiters that sleep on a session.
    #[inline]
    pub fn waiters_of<'a>(
        &'a self,
        id: SlotId,
    ) -> WatcherSet<'a, impl Fn() -> Option<&'a HighWatchers>> {
        WatcherSet::new(&self.slot(id).watchers.waiters, move || self.high_watchers(id, 1))
    }

    fn high_watchers(&self, id: SlotId, which: usize) -> Option<&HighWatchers> {
        self.tables.high_watchers.get(id.index()).map(|both| &both[which])
    }

    /// The queue from the application to the stack.
    #[inline]
    pub fn send_fifo<'a>(&'a self, slot: &'a Slot) -> Fifo<'a> {
        let (links, chunks) = (&self.send_states.links, &self.tables.send_chunks);
        Fifo::new(&slot.app.send, &slot.stack.send_head, links, chunks)
    }

    /// The queue from the stack to the application. For a listener it is the accept queue.
    #[inline]
    pub fn receive_fifo<'a>(&'a self, slot: &'a Slot) -> Fifo<'a> {
        let (links, chunks) = (&self.receive_states.links, &self.tables.receive_chunks);
        Fifo::new(&slot.stack.receive, &slot.app.receive_head, links, chunks)
    }

    /// One of a slot's queues, and the lock that its producers share, if they are several.
    pub(super) fn queue(&self, direction: Direction, id: SlotId) -> Option<(Fifo<'_>, &Lock)> {
        let slot = self.try_slot(id)?;
        let fifo = match direction {
            Direction::Send(_) => self.send_fifo(slot),
            Direction::Receive => self.receive_fifo(slot),
        };
        Some((fifo, &slot.own.send_lock))
    }

    #[inline]
    pub(super) fn chunks(&self, direction: Direction) -> (&ChunkStates, &ChunkTable) {
        match direction {
            Direction::Send(_) => (&self.send_states, &self.tables.send_chunks),
            Direction::Receive => (&self.receive_states, &self.tables.receive_chunks),
        }
    }

    /// Gives back the memory of a segment whose daemon has died, but for the bytes that a program
    /// can still read.
    pub(crate) fn discard_all_but_unread(&self) {
        self.tables.send_chunks.discard(DATA_CHUNKS);
        let has_unread =
            |id| self.try_slot(id).is_none_or(|slot| !self.receive_fifo(slot).is_empty());
        let mut unused_from = DATA_CHUNKS.start;
        for (chunk, owner) in self.receive_states.owners(DATA_CHUNKS) {
            if has_unread(owner) {
                self.tables.receive_chunks.discard(unused_from..chunk);
                unused_from = chunk + 1;
            }
        }
        self.tables.receive_chunks.discard(unused_from..DATA_CHUNKS.end);
    }
}

impl Deref for Segment {
    type Target = Header;

    #[inline]
    fn deref(&self) -> &Header {
        // SAFETY: the mapping is page-aligned and long enough, and `Header` is made of atomics,
        // for which any bytes are valid.
        unsafe { self.header.as_ref() }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        let len = if self.file.is_some() { size_of::<Header>() } else { SIZE };
        // SAFETY: all that points into the mapping borrows `self`.
        let _ = unsafe { rustix::mm::munmap(self.header.as_ptr().cast(), len) };
    }
}
