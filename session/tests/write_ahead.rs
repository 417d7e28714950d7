//! Writing beyond a queue's tail, against a model.
#![cfg(not(loom))]

use std::collections::VecDeque;

use fastsock_session::shared::{CHUNK_SIZE, DATA_CHUNKS, Segment, SlotId, WriteAhead};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const QUEUES: usize = 2;

#[derive(Clone, Copy, Debug)]
enum Step {
    Write {
        offset: usize,
        len: usize,
    },
    Publish(usize),
    Close,
    Read(usize),
    /// Releases consumed chunks, as the pool's sweep does when another queue needs one.
    Release,
}

fn length() -> impl Strategy<Value = usize> {
    let near_edge = (1..3usize, 0..3usize).prop_map(|(chunks, off)| chunks * CHUNK_SIZE + off - 1);
    prop_oneof![Just(0), 0..4usize, near_edge, 0..3 * CHUNK_SIZE]
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        5 => (length(), length()).prop_map(|(offset, len)| Step::Write { offset, len }),
        3 => length().prop_map(Step::Publish),
        1 => Just(Step::Close),
        3 => length().prop_map(Step::Read),
        1 => Just(Step::Release),
    ]
}

#[derive(Default)]
struct Model {
    ahead: Option<WriteAhead>,
    published: VecDeque<u8>,
    beyond: Vec<Option<u8>>,
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn writes_ahead_that_share_a_pool_match_their_models(
        chunks in prop_oneof![Just(3), Just(DATA_CHUNKS.len())],
        steps in prop::collection::vec((0..QUEUES, step()), 1..120),
    ) {
        let segment = Segment::create(0).unwrap().0;
        let pool = segment.receive_pool(0, DATA_CHUNKS.start..DATA_CHUNKS.start + chunks);
        let mut models: [Model; QUEUES] = Default::default();
        let ending = [Step::Close, Step::Read(usize::MAX), Step::Release];
        let ending = (0..QUEUES).flat_map(|queue| ending.map(|step| (queue, step)));
        for (serial, (queue, step)) in steps.into_iter().chain(ending).enumerate() {
            let (id, model) = (SlotId::new(queue), &mut models[queue]);
            let (fifo, source) = (segment.receive_fifo(segment.slot(id)), &mut pool.clone().source(id));
            match step {
                Step::Write { offset, len } => {
                    let bytes: Vec<u8> = (0..len).map(|at| ((at + serial * 31) % 251) as u8).collect();
                    model.ahead = model.ahead.or_else(|| fifo.begin_write_ahead(source));
                    let write = |ahead| fifo.write_ahead(ahead, source, offset, &mut &bytes[..]);
                    if model.ahead.as_mut().and_then(write).is_some() {
                        model.beyond.resize(model.beyond.len().max(offset + len), None);
                        model.beyond.splice(offset..offset + len, bytes.into_iter().map(Some));
                    } else {
                        prop_assert!(chunks < DATA_CHUNKS.len());
                    }
                }
                Step::Publish(most) => {
                    let count = model.beyond.iter().take(most).take_while(|it| it.is_some()).count();
                    model.published.extend(model.beyond.drain(..count).flatten());
                    model.ahead.iter_mut().for_each(|ahead| fifo.publish(ahead, count));
                }
                Step::Close => {
                    model.beyond.clear();
                    model.ahead.take().into_iter().for_each(|ahead| fifo.end_write_ahead(ahead, source));
                }
                Step::Read(most) => {
                    let mut bytes = vec![0; most.min(model.published.len())];
                    fifo.consume_to(fifo.read(fifo.head(), bytes.len(), &mut &mut bytes[..]));
                    prop_assert!(model.published.drain(..bytes.len()).eq(bytes));
                }
                Step::Release => fifo.release_consumed(source),
            }
            prop_assert_eq!(fifo.len(), model.published.len());
        }
        prop_assert_eq!(pool.in_use(), 0);
    }
}
