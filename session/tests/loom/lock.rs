//! The lock has one holder at a time, also when it is taken over from a process that has died.

use std::rc::Rc;

use fastsock_session::shared::{Lock, Owner};
use loom::cell::Cell;
use loom::thread;

/// Loom fails the model if two threads touch `count` without ordering.
#[derive(Default)]
struct Counter {
    lock: Lock,
    count: Cell<u32>,
}

/// Two live processes each add one under the lock, which `dead_holder` may have left locked.
fn check(dead_holder: Option<Owner>) {
    loom::model(move || {
        let counter = Rc::new(Counter::default());
        std::mem::forget(dead_holder.map(|holder| counter.lock.try_lock(holder).unwrap()));
        let add_one = move |counter: &Counter, process| {
            let is_alive = |holder| Some(holder) != dead_holder;
            let _lock = counter.lock.wait(Owner::new(process, 0), &is_alive, &mut |_| false);
            counter.count.set(counter.count.get() + 1);
        };
        let other = thread::spawn({
            let counter = counter.clone();
            move || add_one(&counter, 1)
        });
        add_one(&counter, 2);
        other.join().unwrap();
        assert_eq!(counter.count.get(), 2);
    });
}

#[test]
fn each_holder_sees_what_the_last_one_wrote() {
    check(None);
}

#[test]
fn only_one_process_takes_the_lock_over_from_a_dead_holder() {
    check(Some(Owner::new(0, 0)));
}
