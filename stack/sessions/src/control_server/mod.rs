//! The thread that holds every control connection and token, and hears them hang up.

mod admission;
mod credential;
mod lcore_channels;
mod quota;
mod requests;
mod state;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam::channel::Sender;
use fastsock_session::{Errno, doorbell};
use rustix::event::epoll;
use rustix::net::SocketFlags;
use rustix::net::sockopt::socket_peercred;

use self::admission::Admission;
pub(super) use self::lcore_channels::Line;
use self::lcore_channels::Lines;
use self::quota::Quota;
use self::state::{ControlServer, Role};
use crate::service::Service;

const LISTENER: u64 = 0;
const RETURNS: u64 = 1;
const STOP: u64 = 2;
/// Any user can be one, so the oldest makes way for the next.
const MAX_REATTACHING: usize = 64;
/// How long to leave newcomers waiting when the daemon has no descriptor for them.
const BACK_OFF: Duration = Duration::from_millis(10);

/// Dropping it stops the thread, and so tells every program that the daemon is gone.
pub struct ControlThread {
    stop: Option<Sender<()>>,
    stop_doorbell: OwnedFd,
    refused: Arc<AtomicU64>,
    thread: Option<JoinHandle<()>>,
}

impl ControlThread {
    pub(super) fn open(service: Service, lines: Vec<Line>) -> io::Result<Self> {
        let (admission, limits) =
            (Admission::listen(service.socket, service.hosts, service.group)?, service.limits);
        let (poller, stop_doorbell) =
            (epoll::create(epoll::CreateFlags::CLOEXEC)?, doorbell::eventfd()?);
        let [listener, returns] = &admission.listeners;
        for (fd, key) in [(listener, LISTENER), (returns, RETURNS), (&stop_doorbell, STOP)] {
            epoll::add(&poller, fd, epoll::EventData::new_u64(key), epoll::EventFlags::IN)?;
        }
        let (stop, stopped) = crossbeam::channel::bounded(0);
        let refused = Arc::<AtomicU64>::default();
        let count = refused.clone();
        let keep = move || {
            let mut keeper = ControlServer {
                admission,
                limits,
                quota: Quota::new(limits.control_connections, count),
                poller,
                lcores: Lines { all: lines, stopped },
                applications: Vec::new(),
                links: HashMap::new(),
                reattaching: VecDeque::new(),
                last_key: STOP,
            };
            keeper.run();
        };
        let thread = std::thread::Builder::new().name("fastsock-door".into()).spawn(keep)?;
        Ok(Self { stop: Some(stop), stop_doorbell, refused, thread: Some(thread) })
    }

    pub fn counters(&self) -> [(&'static str, u64); 1] {
        [("app_control_connections_exhausted", self.refused.load(Relaxed))]
    }
}

impl Drop for ControlThread {
    fn drop(&mut self) {
        self.stop = None;
        doorbell::signal(&self.stop_doorbell);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl ControlServer {
    fn run(&mut self) {
        loop {
            for (key, has_hung_up) in self.events(None) {
                match key {
                    STOP => return,
                    LISTENER => self.accept(key, Role::Newcomer),
                    RETURNS => self.accept(key, Role::Reattaching),
                    _ if has_hung_up => self.part(key),
                    _ => self.serve(key),
                }
            }
        }
    }

    fn accept(&mut self, listener: u64, role: Role) {
        if self.reattaching.len() == MAX_REATTACHING && listener == RETURNS {
            self.reattaching.pop_front().map(|oldest| self.unlink(oldest));
        }
        let accepted = &self.admission.listeners[listener as usize];
        let accepted = rustix::net::accept_with(accepted, SocketFlags::CLOEXEC);
        let linked = accepted.and_then(|socket| {
            let ticket = self.quota.take(socket_peercred(&socket)?.uid.as_raw());
            let ticket = ticket.inspect_err(|&error| requests::reply(&socket, Err(error)))?;
            self.link(Rc::new(socket), role, ticket)
        });
        match linked {
            Ok(key) if listener == RETURNS => self.reattaching.push_back(key),
            Ok(_) | Err(Errno::AGAIN | Errno::USERS) => {}
            Err(error) => {
                tracing::warn!("cannot let a program in: {error}; raise the daemon's `ulimit -n`");
                std::thread::sleep(BACK_OFF);
            }
        }
    }
}
