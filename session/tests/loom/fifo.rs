//! A FIFO delivers every byte once and in order while its two ends run at the same time.

use fastsock_session::shared::SlotId;

use crate::memory::{BLOCK, Memory};

/// Runs `prepare`, and then `produce` while another thread reads up to each number of blocks in
/// `reads`. Afterwards the reader must have had `expected`, and the pool must have every chunk back.
fn check(
    prepare: fn(&Memory, SlotId),
    produce: fn(&Memory, SlotId),
    reads: &'static [usize],
    expected: &'static [u8],
) {
    loom::model(move || {
        let (memory, id) = (Memory::new(), SlotId::new(0));
        prepare(&memory, id);
        let mut head = memory.segment.fifo(id).head();
        let consumer = memory.spawn(move |memory| {
            let read = |&most| memory.read(memory.segment.fifo(id), &mut head, most);
            reads.iter().flat_map(read).collect::<Vec<_>>()
        });
        produce(&memory, id);
        let (mut received, fifo) = (consumer.join().unwrap(), memory.segment.fifo(id));
        received.extend(memory.read_all(fifo));
        assert_eq!(received, expected);
        fifo.release_consumed(&mut memory.segment.receive_pool().source(id));
        assert_eq!(memory.segment.receive_pool().in_use(), 0);
    });
}

fn write(memory: &Memory, id: SlotId, values: &[u8]) {
    memory.write(memory.segment.fifo(id), &mut memory.segment.receive_pool().source(id), values);
}

#[test]
fn a_reader_sees_the_bytes_and_links_of_a_growing_chain() {
    check(
        |_, _| (),
        |memory, id| {
            write(memory, id, &[1]);
            write(memory, id, &[2, 3]);
        },
        &[2, 2],
        &[1, 2, 3],
    );
}

#[test]
fn an_emptied_queue_is_rewound_only_after_its_reader_has_finished() {
    check(
        |memory, id| write(memory, id, &[1]),
        |memory, id| {
            write(memory, id, &[2]);
            write(memory, id, &[3]);
        },
        &[1, 2],
        &[1, 2, 3],
    );
}

/// The reader stops at the very end of the first chunk, and then inside the second.
#[test]
fn a_chunk_is_reused_only_after_its_reader_has_left_it() {
    check(
        |memory, id| write(memory, id, &[1, 2]),
        |memory, id| {
            write(memory, id, &[3, 4]);
            write(memory, id, &[5]);
        },
        &[2, 1, 2],
        &[1, 2, 3, 4, 5],
    );
}

/// The reader may empty the queue while a later block waits beyond the tail for the hole before it.
#[test]
fn bytes_written_ahead_stay_in_place_until_they_are_published() {
    check(
        |memory, id| write(memory, id, &[1]),
        |memory, id| {
            let fifo = memory.segment.fifo(id);
            let chunks = &mut memory.segment.receive_pool().source(id);
            let mut ahead = fifo.begin_write_ahead(chunks).unwrap();
            fifo.write_ahead(&mut ahead, chunks, BLOCK, &mut memory.source(&[3])).unwrap();
            fifo.release_consumed(chunks);
            fifo.write_ahead(&mut ahead, chunks, 0, &mut memory.source(&[2])).unwrap();
            fifo.publish(&mut ahead, 2 * BLOCK);
            fifo.end_write_ahead(ahead, chunks);
        },
        &[1, 2],
        &[1, 2, 3],
    );
}
