//! The control server: the thread that holds every control connection and token, answers their
//! requests, and notices when they hang up.

mod admission;
mod attaching;
mod lcore_channels;
mod network;
mod quota;
mod requests;
mod state;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam::channel::Sender;
use fastsock_protocols::limits::Limits;
use fastsock_session::lifeline::LifelineOwner;
use fastsock_session::{Errno, control, doorbell};
use rustix::event::epoll;
use rustix::net::SocketFlags;

use self::admission::Admission;
pub(super) use self::lcore_channels::LcoreChannel;
use self::lcore_channels::LcoreChannels;
use self::quota::Quota;
use self::state::{ControlServer, Role};
use crate::refusals::{Refusal, Refusals};
use crate::service::Service;
use crate::session_limits::SessionLimits;

/// The epoll keys that are not connections. The first two index [`Admission::listeners`].
const ATTACH_LISTENER: u64 = 0;
const REATTACH_LISTENER: u64 = 1;
const STOP: u64 = 2;
/// The limit on connections that have yet to show a reattach credential. Any user can open one, so
/// the oldest is dropped to make way for the next.
const MAX_REATTACHING: usize = 64;
/// How long to leave new connections waiting when the daemon has no descriptor for them.
const BACK_OFF: Duration = Duration::from_millis(10);

/// The control server's thread. Dropping this stops it, which tells every program that the daemon
/// is gone.
pub struct ControlThread {
    stop: Option<Sender<()>>,
    stop_doorbell: OwnedFd,
    refusals: Arc<Refusals>,
    limits: Arc<SessionLimits>,
    thread: Option<JoinHandle<()>>,
}

impl ControlThread {
    pub(super) fn open(
        service: Service,
        channels: Vec<LcoreChannel>,
        refusals: Arc<Refusals>,
        limits: Arc<SessionLimits>,
    ) -> io::Result<Self> {
        let (admission, shared_limits) =
            (Admission::listen(service.socket, service.hosts, service.group)?, limits.clone());
        let (poller, stop_doorbell) =
            (epoll::create(epoll::CreateFlags::CLOEXEC)?, doorbell::eventfd()?);
        let [listener, reattach_listener] = &admission.listeners;
        for (fd, key) in [
            (listener, ATTACH_LISTENER),
            (reattach_listener, REATTACH_LISTENER),
            (&stop_doorbell, STOP),
        ] {
            epoll::add(&poller, fd, epoll::EventData::new_u64(key), epoll::EventFlags::IN)?;
        }
        let (stop, stopped) = crossbeam::channel::bounded(0);
        let (lifeline, counts) = (LifelineOwner::new()?, refusals.clone());
        let run = move || {
            lifeline.bind_to_this_thread();
            let mut server = ControlServer {
                lifeline,
                refusals: counts.clone(),
                by_rights: HashMap::new(),
                admission,
                limits: shared_limits.clone(),
                quota: Quota::new(shared_limits, counts),
                poller,
                lcores: LcoreChannels { all: channels, stopped },
                applications: Vec::new(),
                connections: HashMap::new(),
                reattaching: VecDeque::new(),
                last_key: STOP,
            };
            server.run();
        };
        let thread = std::thread::Builder::new().name("control-server".into()).spawn(run)?;
        Ok(Self { stop: Some(stop), stop_doorbell, refusals, limits, thread: Some(thread) })
    }

    /// An application keeps the `application_memory` that it attached with.
    pub fn set_limits(&self, limits: &Limits) {
        self.limits.set(limits);
    }

    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        self.refusals.counters()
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
                    ATTACH_LISTENER => self.accept(key, Role::Attaching),
                    REATTACH_LISTENER => self.accept(key, Role::Reattaching),
                    _ if has_hung_up => self.serve_to_the_end(key),
                    _ => _ = self.serve(key),
                }
            }
        }
    }

    fn accept(&mut self, listener: u64, role: Role) {
        if self.reattaching.len() == MAX_REATTACHING && listener == REATTACH_LISTENER {
            self.reattaching.pop_front().map(|oldest| self.remove_connection(oldest));
        }
        let accepted = &self.admission.listeners[listener as usize];
        let accepted = rustix::net::accept_with(accepted, SocketFlags::CLOEXEC);
        let added = accepted.and_then(|socket| {
            let ticket = self.quota.take(control::peer(&socket)?.uid);
            let ticket = ticket.inspect_err(|&error| requests::refuse(&socket, error))?;
            self.add_connection(Rc::new(socket), role, ticket)
        });
        match added {
            Ok(key) if listener == REATTACH_LISTENER => self.reattaching.push_back(key),
            Ok(_) | Err(Errno::AGAIN | Errno::USERS) => {}
            Err(_) => {
                self.refusals.note(Refusal::Descriptors);
                std::thread::sleep(BACK_OFF);
            }
        }
    }
}
