//! The thread that keeps a host's routes in step with its links and with the kernel's table.
//!
//! | Module | Its job |
//! |---|---|
//! | `links` | Takes a port's state to the FIB and to the port's tap |
//! | `follower` | Reads the kernel's notifications, and its whole table when those do not suffice |
//! | `mirror` | A copy of the kernel's main table, and the changes that it has had |
//! | `resolve` | From a kernel route's next hops to the host's ports |
//! | `message`, `socket` | rtnetlink(7) |

mod follower;
mod links;
mod message;
mod mirror;
mod resolve;
mod socket;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fastsock_protocols::route::RouteTable;
use fastsock_session_server::RoutePublisher;
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use super::lcore_thread::{Answer, Jobs};
use super::stack::Stack;
use crate::config::HostSpec;
use crate::dataplane::Lcore;
use follower::Follower;
use links::Links;

/// The least time between two batches of the kernel's changes. Each batch costs the lcores the
/// cache misses of a new root table.
const BATCH_INTERVAL: Duration = Duration::from_millis(20);

/// Dropping this ends the thread.
pub(super) struct RoutingThread {
    signals: Arc<Signals>,
    thread: Option<JoinHandle<()>>,
}

impl RoutingThread {
    /// Starts the thread, unless the host has a single port and no tap, and so no use for it.
    pub(super) fn start(stack: &Stack, host: usize, spec: &HostSpec) -> io::Result<Option<Self>> {
        if spec.ports.len() < 2 && spec.taps().next().is_none() {
            return Ok(None);
        }
        let table = SharedTable {
            host,
            routes: stack.hosts[host].routes.clone(),
            publisher: stack.hosts[host].route_publisher.clone(),
            lcores: stack.lcores.iter().map(|lcore| lcore.jobs.clone()).collect(),
        };
        let (signals, mut links) = (Arc::new(Signals::new()?), Links::new(spec)?);
        let follower = Follower::new(&links).map_err(|error| {
            let remedy = "`kernel_routes` needs Linux 5.3 or later, and netlink sockets";
            io::Error::other(format!("cannot follow the kernel's routes ({error}): {remedy}"))
        })?;
        let (for_publisher, for_thread) = (signals.clone(), signals.clone());
        table.publisher.on_link_change(move || for_publisher.raise(&for_publisher.link_changed));
        links.update(&table);
        let thread = std::thread::Builder::new().name("routing".into());
        let thread = thread.spawn(move || run(&for_thread, &table, links, follower))?;
        Ok(Some(Self { signals, thread: Some(thread) }))
    }
}

impl Drop for RoutingThread {
    fn drop(&mut self) {
        self.signals.raise(&self.signals.must_stop);
        self.thread.take().map(JoinHandle::join);
    }
}

fn run(signals: &Signals, table: &SharedTable, mut links: Links, mut follower: Option<Follower>) {
    while !signals.must_stop.load(SeqCst) {
        let mut follow_links = || {
            if signals.link_changed.swap(false, SeqCst) {
                links.update(table);
            }
        };
        follow_links();
        let Some(follower) = &mut follower else {
            signals.wait(None, None);
            continue;
        };
        // Reading a full table takes long enough for a link to fail meanwhile.
        follower.read(&mut follow_links);
        let began = Instant::now();
        if follower.apply(table, links.ports_down()) {
            signals.wait(None, Some(BATCH_INTERVAL.saturating_sub(began.elapsed())));
        } else {
            signals.wait(Some(follower.notifications()), follower.time_to_dump());
        }
    }
}

/// What other threads tell the routing thread.
struct Signals {
    link_changed: AtomicBool,
    must_stop: AtomicBool,
    eventfd: OwnedFd,
}

impl Signals {
    fn new() -> io::Result<Self> {
        let eventfd = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { link_changed: false.into(), must_stop: false.into(), eventfd })
    }

    fn raise(&self, flag: &AtomicBool) {
        flag.store(true, SeqCst);
        _ = rustix::io::write(&self.eventfd, &1u64.to_ne_bytes());
    }

    /// Waits for a signal, for `other` to be readable, or until `limit` has passed.
    fn wait(&self, other: Option<BorrowedFd>, limit: Option<Duration>) {
        let watched = [self.eventfd.as_fd()].into_iter().chain(other);
        let mut watched: Vec<_> =
            watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        _ = rustix::event::poll(&mut watched, limit.as_ref());
        _ = rustix::io::read(&self.eventfd, &mut [0; 8]);
    }
}

/// A host's route table, and those who must be told of its changes.
struct SharedTable {
    host: usize,
    routes: Arc<Mutex<RouteTable>>,
    publisher: RoutePublisher,
    lcores: Vec<Jobs>,
}

impl SharedTable {
    fn change<T>(&self, change: impl FnOnce(&mut RouteTable) -> T) -> T {
        let (mut table, host) = (self.routes.lock(), self.host);
        let (old, outcome) = (table.fib(), change(&mut table));
        if !Arc::ptr_eq(&old, &table.fib()) {
            let install = |fib| move |lcore: &mut Lcore| lcore.hosts[host].set_fib(fib);
            let answers: Vec<_> =
                self.lcores.iter().map(|lcore| lcore.ask(install(table.fib()))).collect();
            answers.into_iter().map(Answer::wait).for_each(drop);
            self.publisher.publish_routes(&table);
        }
        outcome
    }
}
