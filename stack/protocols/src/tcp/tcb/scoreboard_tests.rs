//! Tests the scoreboard against a model that lists every byte's state.

use super::*;

/// Checks the totals and each byte from `acked` on.
fn compare(board: &Scoreboard, model: &[(SegmentState, u64)], acked: usize) {
    let states = board.records.iter().flat_map(|record| vec![record.state; record.len()]);
    assert!(states.eq(model[acked..].iter().map(|byte| byte.0)));
    let count = |state| model[acked..].iter().filter(|byte| byte.0 == state).count();
    assert_eq!(
        (board.sacked, board.lost),
        (count(SegmentState::Sacked), count(SegmentState::Lost))
    );
}

#[test]
fn agrees_with_a_list_of_bytes() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut board, mut model, mut acked) = (Scoreboard::default(), Vec::new(), 0);
        for now in 1..80 {
            let (mut delivery, start) = (Delivery::default(), random.usize(acked..=model.len()));
            let end = (start + random.usize(1..20)).min(model.len());
            let unseen = |bytes: &[(SegmentState, u64)]| {
                bytes.iter().filter(|it| it.0 != SegmentState::Sacked).count()
            };
            match random.u8(..6) {
                0 => {
                    board.acknowledge(start as u64, &mut delivery);
                    assert_eq!(delivery.bytes, unseen(&model[acked..start]));
                    acked = start;
                }
                1 => {
                    board.sack(&(start as u64..end as u64), &mut delivery);
                    assert_eq!(delivery.bytes, unseen(&model[start..end]));
                    model[start..end].iter_mut().for_each(|byte| byte.0 = SegmentState::Sacked);
                }
                2 => {
                    let before = random.u64(..now);
                    board.mark_lost_while(|record| record.sent_at.as_nanos() < before);
                    let in_flight =
                        model.iter_mut().filter(|byte| byte.0 == SegmentState::InFlight);
                    in_flight
                        .filter(|byte| byte.1 < before)
                        .for_each(|byte| byte.0 = SegmentState::Lost);
                }
                3 => {
                    let first = (acked..model.len()).find(|at| model[*at].0 == SegmentState::Lost);
                    let lost = board.next_lost(10);
                    assert_eq!(lost.as_ref().map(|lost| lost.start as usize), first);
                    let Some(lost) = lost else { continue };
                    let end = random.u64(lost.start + 1..=lost.end);
                    board.resend(lost.start..end, Instant::from_nanos(now));
                    model[lost.start as usize..end as usize].fill((SegmentState::InFlight, now));
                }
                _ => {
                    let start = model.len();
                    model.resize(start + random.usize(1..30), (SegmentState::InFlight, now));
                    board.push(start as u64..model.len() as u64, Instant::from_nanos(now));
                }
            }
            compare(&board, &model, acked);
        }
    }
}

#[test]
fn tiny_blocks_cannot_multiply_the_records() {
    let mut board = Scoreboard::default();
    board.push(0..64_000, Instant::ZERO);
    (1..64_000).step_by(2).for_each(|at| board.sack(&(at..at + 1), &mut Delivery::default()));
    assert!(board.records.len() < 320, "{}", board.records.len());
}
