//! The wake-up protocol loses no wake-up, in any interleaving that the memory model allows.
//!
//! A sleeper here does not block: it reports whether it would have. A model fails if the sleeper
//! saw no work and the waker sent no signal.

use std::sync::atomic::Ordering::Relaxed;

use fastsock_session::doorbell::Doorbell;
use fastsock_session::wake::{Inbox, Mask, ReadySet, SleepFlag, barrier};
use loom::sync::Arc;
use loom::sync::atomic::AtomicBool;
use loom::thread;

fn drained(set: &ReadySet<2>) -> Vec<usize> {
    let mut numbers = Vec::new();
    set.drain(|number| numbers.push(number));
    numbers
}

/// Returns whether the poster rang the doorbell.
fn post(inbox: &Inbox<2>, number: usize) -> bool {
    let mut has_rung = false;
    inbox.post(number, || has_rung = true);
    has_rung
}

#[test]
fn the_stack_sees_a_post_or_is_signalled() {
    loom::model(|| {
        let inbox = Arc::new(Inbox::<2>::default());
        let posters = [1, 130].map(|number| {
            let inbox = inbox.clone();
            thread::spawn(move || post(&inbox, number))
        });
        let sleeps = inbox.prepare_sleep();
        let signals = posters.map(|poster| poster.join().unwrap());
        assert!(!sleeps || signals.contains(&true));
        assert_eq!(drained(&inbox.ready), [1, 130]);
    });
}

#[test]
fn a_post_that_races_a_drain_is_drained_or_wakes_the_next_sleep() {
    loom::model(|| {
        let inbox = Arc::new(Inbox::<2>::default());
        inbox.ready.insert(0);
        let poster = thread::spawn({
            let inbox = inbox.clone();
            move || post(&inbox, 1)
        });
        let mut seen = drained(&inbox.ready);
        let sleeps = inbox.prepare_sleep();
        let signalled = poster.join().unwrap();
        assert!(seen.contains(&1) || !sleeps || signalled);
        seen.extend(drained(&inbox.ready));
        assert_eq!(seen, [0, 1]);
    });
}

#[derive(Default)]
struct Watched {
    ready: ReadySet<2>,
    sleepers: Mask<1>,
    wake_socket: SleepFlag,
}

/// The order of steps is that of `Sleeper` and of the stack's flush.
#[test]
fn a_thread_in_epoll_sees_an_event_or_its_wake_socket_is_signalled() {
    loom::model(|| {
        let watched = Arc::new(Watched::default());
        let stack = thread::spawn({
            let watched = watched.clone();
            move || {
                watched.ready.insert(3);
                barrier();
                let mut signalled = false;
                watched.sleepers.for_each(|waiter| {
                    watched.sleepers.remove(waiter);
                    signalled |= watched.wake_socket.ring();
                });
                signalled
            }
        });
        watched.wake_socket.arm();
        watched.sleepers.insert(0);
        barrier();
        let sleeps = watched.ready.is_empty();
        assert!(stack.join().unwrap() || !sleeps);
    });
}

#[test]
fn two_claims_never_get_one_number() {
    loom::model(|| {
        let mask = Arc::new(Mask::<1>::default());
        let other = thread::spawn({
            let mask = mask.clone();
            move || mask.claim()
        });
        let mut numbers = [mask.claim(), other.join().unwrap()];
        numbers.sort();
        assert_eq!(numbers, [Some(0), Some(1)]);
    });
}

/// A doorbell and two queues. Each queue is one relaxed flag, so all ordering is the doorbell's.
struct Lcore {
    doorbell: Doorbell,
    queues: [AtomicBool; 2],
}

impl Lcore {
    fn new() -> Arc<Self> {
        Arc::new(Self { doorbell: Doorbell::new().unwrap(), queues: Default::default() })
    }

    fn send(&self, queue: usize) {
        self.queues[queue].store(true, Relaxed);
        self.doorbell.notify();
    }
}

fn is_empty(queue: &AtomicBool) -> bool {
    !queue.load(Relaxed)
}

#[test]
fn an_lcore_sees_a_message_or_its_doorbell_is_signalled() {
    loom::model(|| {
        let lcore = Lcore::new();
        let senders = [0, 1].map(|queue| {
            let lcore = lcore.clone();
            thread::spawn(move || lcore.send(queue))
        });
        let sleeps = lcore.doorbell.prepare_sleep(|| lcore.queues.iter().all(is_empty));
        senders.into_iter().for_each(|sender| sender.join().unwrap());
        assert!(!sleeps || lcore.doorbell.take_signals());
    });
}

#[test]
fn a_message_that_races_the_end_of_a_sleep_is_seen_or_ends_the_next() {
    loom::model(|| {
        let lcore = Lcore::new();
        assert!(lcore.doorbell.prepare_sleep(|| true));
        let sender = thread::spawn({
            let lcore = lcore.clone();
            move || lcore.send(0)
        });
        // Loom can switch threads only at one of its own operations, and a system call is none.
        is_empty(&lcore.queues[0]);
        lcore.doorbell.take_signals();
        lcore.doorbell.end_sleep();
        let sleeps = lcore.doorbell.prepare_sleep(|| is_empty(&lcore.queues[0]));
        sender.join().unwrap();
        assert!(!sleeps || lcore.doorbell.take_signals());
    });
}
