//! A chunk has one owner at a time, and no chunk is lost.

use fastsock_session::shared::{ChunkSource, Owner, SlotId};

use crate::memory::Memory;

fn slots() -> [SlotId; 2] {
    [0, 1].map(SlotId::new)
}

fn owner(id: SlotId) -> Owner {
    Owner::new(id.index(), 0)
}

fn chunks(memory: &Memory, id: SlotId) -> impl ChunkSource {
    memory.segment.send_pool(owner(id)).source(id)
}

/// Takes a chunk and writes to it, so that loom checks the hand-over from its last owner. The caller
/// must hold the slot's send lock.
fn take(memory: &Memory, id: SlotId) -> u32 {
    let chunk = chunks(memory, id).take().unwrap();
    memory.blocks_of(chunk as usize)[0].set(1);
    chunk
}

/// Sends as a program does, under the slot's send lock.
fn send(memory: &Memory, id: SlotId, values: &[u8]) {
    let _lock = memory.segment.send_lock(id).wait(owner(id), &|_| true, &mut |_| false);
    memory.write(memory.segment.fifo(id), &mut chunks(memory, id), values);
}

/// While one thread is taking the first free chunk, another takes that chunk and the
/// second, and returns the first.
#[test]
fn the_pool_gives_no_chunk_to_two_threads() {
    loom::model(|| {
        let (memory, [first, second]) = (Memory::new(), slots());
        let _locks = [first, second].map(|id| memory.segment.send_lock(id).try_lock(owner(id)));
        let free = [(); 3].map(|()| take(&memory, first));
        free.into_iter().for_each(|chunk| chunks(&memory, first).give(chunk));
        let other = memory.spawn(move |memory| {
            let [returned, kept] = [(); 2].map(|()| take(memory, second));
            chunks(memory, second).give(returned);
            kept
        });
        let mut held = [take(&memory, first), other.join().unwrap(), take(&memory, first)];
        held.sort();
        assert_eq!(held, [1, 2, 3]);
    });
}

#[test]
fn two_threads_that_grow_the_pool_get_different_chunks() {
    loom::model(|| {
        let (memory, [first, second]) = (Memory::new(), slots());
        let _locks = [first, second].map(|id| memory.segment.send_lock(id).try_lock(owner(id)));
        let other = memory.spawn(move |memory| take(memory, second));
        let mut held = [take(&memory, first), other.join().unwrap()];
        held.sort();
        assert_eq!(held, [1, 2]);
    });
}

#[test]
fn a_sweep_takes_no_chunk_from_a_send_queue_that_is_being_written() {
    loom::model(|| {
        let (memory, [idle, needy]) = (Memory::new(), slots());
        send(&memory, idle, &[1]);
        memory.read_all(memory.segment.fifo(idle));
        let sweeper = memory.spawn(move |memory| send(memory, needy, &[7]));
        send(&memory, idle, &[2]);
        sweeper.join().unwrap();
        assert_eq!(memory.read_all(memory.segment.fifo(idle)), [2]);
        assert_eq!(memory.read_all(memory.segment.fifo(needy)), [7]);
    });
}

#[test]
fn a_sweep_takes_no_chunk_from_a_receive_queue_that_is_being_read() {
    loom::model(|| {
        let (memory, [idle, needy]) = (Memory::new(), slots());
        let segment = &memory.segment;
        memory.write(segment.fifo(idle), &mut segment.receive_pool().source(idle), &[1]);
        let mut head = segment.fifo(idle).head();
        let reader =
            memory.spawn(move |memory| memory.read(memory.segment.fifo(idle), &mut head, 1));
        memory.write(segment.fifo(needy), &mut segment.receive_pool().source(needy), &[7]);
        assert_eq!(reader.join().unwrap(), [1]);
        assert_eq!(memory.read_all(segment.fifo(needy)), [7]);
    });
}
