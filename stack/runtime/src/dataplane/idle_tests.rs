use super::*;

fn at(micros: u64) -> Instant {
    Instant::from_nanos(micros * 1000)
}

#[test]
fn an_idle_lcore_spins_then_yields_then_sleeps() {
    let mut policy = IdlePolicy::default();
    let steps = [(0, true), (1, false), (10, false), (300, false), (9000, true), (9010, false)]
        .map(|(time, worked)| policy.next_step(at(time), worked));
    assert_eq!(steps, [Step::Turn, Step::Turn, Step::Yield, Step::Sleep, Step::Turn, Step::Yield]);
}

#[test]
fn a_polling_lcore_never_sleeps() {
    let mut policy = IdlePolicy { mode: IdleMode::Poll, ..IdlePolicy::default() };
    for time in [10, 5_000, 60_000_000] {
        assert_eq!(policy.next_step(at(time), false), Step::Yield);
    }
}

#[test]
fn after_losing_a_time_slice_it_sleeps_in_place_of_yielding_for_a_while() {
    let mut policy = IdlePolicy::default();
    assert_eq!(policy.next_step(at(10), false), Step::Yield);
    policy.next_step(at(3000), true);
    assert_eq!(policy.next_step(at(3010), false), Step::Sleep);
    policy.next_step(at(100_000), true);
    assert_eq!(policy.next_step(at(100_010), false), Step::Yield);
}

#[test]
fn only_cables_allow_a_sleep_without_end() {
    let (cables, devices) =
        (IdlePolicy::default(), IdlePolicy { has_devices: true, ..IdlePolicy::default() });
    let late = at(60_000_000);
    assert_eq!(cables.timeout(late, None, false), None);
    assert_eq!(cables.timeout(at(0), Some(at(70)), false), Some(Duration::from_micros(70)));
    assert_eq!(devices.timeout(at(0), None, false), Some(MIN_POLL_INTERVAL));
    assert_eq!(devices.timeout(late, Some(Instant::NEVER), false), Some(MAX_POLL_INTERVAL));
    assert_eq!(devices.timeout(late, Some(at(0)), true), Some(MAX_POLL_INTERVAL));
}
