//! The lcore's work follows the events, in their order, and no program holds up another.

use std::sync::Barrier;

use fastsock_protocols::limits::Limits;
use fastsock_session::Errno;
use fastsock_session::client::{EventSet, Flags, Registration, Socket};
use fastsock_session::shared::{Source, Span};

use crate::harness::millis;
use crate::server::{MIB, Server, open, read_all, write};

fn reported(set: &mut EventSet) -> Vec<u64> {
    let mut all = Vec::new();
    set.collect(usize::MAX, |_, data| all.push(data));
    all
}

#[test]
fn idle_programs_are_left_out_of_each_turn_and_still_heard() {
    let mut server = Server::with_memory(8 * MIB);
    let web = server.attach();
    let listener = server.listen(web);
    let programs: Vec<_> = (0..40).map(|_| server.attach()).collect();
    let crowd: Vec<_> = programs.into_iter().map(|it| server.connect(it, &listener)).collect();
    server.run_for(millis(10));
    assert_eq!(server.apps.active_count(), 8);
    for (client, served) in &crowd {
        assert_eq!(server.transfer(client, served, 10), millis(1));
        assert_eq!(server.transfer(served, client, 10), millis(1));
    }
}

#[test]
fn events_are_reported_in_the_order_of_the_writes() {
    let mut server = Server::with_memory(8 * MIB);
    let [redis, client] = [(); 2].map(|()| server.attach());
    let (listener, mut set) = (server.listen(redis), EventSet::new(redis));
    let crowd: Vec<_> = (0..40).map(|_| server.connect(client, &listener)).collect();
    for ((_, served), data) in crowd.iter().zip(0..) {
        set.add(served, Registration { key: 0, interest: libc::EPOLLIN as u32, data }).unwrap();
    }
    for seed in 0..20 {
        assert_eq!(reported(&mut set), []);
        let (mut random, mut order) = (fastrand::Rng::with_seed(seed), Vec::from_iter(0..40));
        random.shuffle(&mut order);
        // A second write must not cost a connection its place.
        for &number in order.iter().chain(order.iter().rev()) {
            write(&crowd[number as usize].0, 10);
            if random.u8(..8) == 0 {
                server.run_for(millis(50));
            }
        }
        server.run_for(millis(50));
        assert_eq!(reported(&mut set), order, "seed {seed}");
        crowd.iter().for_each(|(_, served)| assert_eq!(read_all(served), 20));
    }
}

#[test]
fn a_childs_exit_gives_the_lcore_only_the_sessions_that_it_alone_held() {
    let mut server = Server::with_memory(8 * MIB);
    let program = server.attach();
    let listener = server.listen(program);
    let mut crowd: Vec<_> = (0..500).map(|_| server.connect(program, &listener)).collect();
    let child = program.prepare_fork(crowd.iter().flat_map(|(a, b)| [a.handle(), b.handle()]));
    let (client, served) = crowd.pop().unwrap();
    drop(served);
    server.run_until("the child is known", millis(1), |it| it.total(|app| app.pids.len()) == 2);
    let has_ended = |client: &Socket| client.receive(&mut &mut [0][..], Flags::default()) == Ok(0);
    assert!(!has_ended(&client));
    server.busy_turns = 0;
    drop(child);
    server.run_until("its connection closes", millis(1), |_| has_ended(&client));
    assert!(server.busy_turns <= 2, "{} turns", server.busy_turns);
    assert!(!crowd.iter().any(|(client, _)| has_ended(client)));
}

/// A writer that is stopped in the middle of its copy, between two waits at the barrier.
struct Stopping<'a>(&'a Barrier, usize);

impl Source for Stopping<'_> {
    fn remaining(&self) -> usize {
        self.1
    }

    fn fill(&mut self, _: Span) -> usize {
        self.0.wait();
        self.0.wait();
        std::mem::take(&mut self.1)
    }
}

#[test]
fn a_non_blocking_write_does_not_wait_for_a_stopped_sharer() {
    let mut server = Server::with_memory(8 * MIB);
    let program = server.attach();
    let (listener, mut set) = (server.listen(program), EventSet::new(program));
    let (ours, peer) = server.connect(program, &listener);
    let (theirs, barrier) = (server.hand_over(&ours), Barrier::new(2));
    let interest = (libc::EPOLLOUT | libc::EPOLLET) as u32;
    set.add(&ours, Registration { key: 0, interest, data: 7 }).unwrap();
    assert_eq!(reported(&mut set), [7]);
    std::thread::scope(|scope| {
        scope.spawn(|| theirs.send(&mut Stopping(&barrier, 3), Flags::default()));
        barrier.wait();
        assert_eq!(write(&ours, 10), 0);
        barrier.wait();
    });
    server.run_for(millis(20));
    assert_eq!(reported(&mut set), [7], "an edge-triggered writer is told to try again");
    assert_eq!(write(&ours, 10), 10);
    server.run_for(millis(50));
    assert_eq!(read_all(&peer), 13);
}

#[test]
fn one_user_cannot_take_every_session() {
    let group = Some(rustix::process::getegid().as_raw());
    let mut server = Server::start(Limits { sessions: 80, ..Limits::default() }, group);
    let program = server.attach();
    let _taken: Vec<_> = (0..70).map(|_| server.listen(program)).collect();
    // Another application of the same user counts against the same share.
    let socket = open(server.attach());
    assert_eq!(server.call(|| socket.bind(socket.wildcard())), Err(Errno::NOBUFS));
    assert_eq!(server.counter("app_user_sessions_exhausted"), 1);
}
