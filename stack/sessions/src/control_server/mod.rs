//! The thread that holds every control connection and token, and hears them hang up.

mod admission;
mod credential;
mod lcore_channels;
mod quota;
mod requests;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam::channel::Sender;
use fastsock_protocols::limits::Limits;
use fastsock_protocols::tls::Registry;
use fastsock_session::shared::{Owner, Segment, SlotId};
use fastsock_session::{Errno, doorbell};
use rustix::event::{Timespec, epoll};
use rustix::net::SocketFlags;
use rustix::net::sockopt::socket_peercred;

use self::admission::Admission;
use self::credential::Rights;
pub(super) use self::lcore_channels::Line;
use self::lcore_channels::Lines;
use self::quota::{Quota, Ticket};
use crate::Service;
use crate::message::{Answer, Change, Message};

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

/// What the door knows of an application. Each of its processes and tokens has a reference.
struct App {
    index: usize,
    id: u64,
    host: usize,
    rights: Rights,
    file: OwnedFd,
    doorbell: Arc<OwnedFd>,
    tls: Arc<Registry>,
    _tickets: [Ticket; 2],
    /// Keeps the unmapping of a large segment off the lcore, unless sessions outlive the program.
    _segment: Arc<Segment>,
}

#[derive(Clone)]
enum Role {
    /// Connected, and yet to attach.
    Newcomer,
    /// Connected, and yet to show a pass.
    Reattaching,
    Process(Rc<App>, Owner),
    Token(Rc<App>, Rc<Token>),
}

struct Token {
    slot: SlotId,
    kernel_half: Option<OwnedFd>,
    /// It went to a child, who may have become another user.
    admits_anyone: bool,
}

struct Link {
    socket: Rc<OwnedFd>,
    role: Role,
    /// For the socket, and for the bells and the kernel half that go with it.
    tickets: Vec<Ticket>,
}

struct ControlServer {
    admission: Admission,
    limits: Limits,
    quota: Quota,
    poller: OwnedFd,
    lcores: Lines,
    /// By index. A place is free once the door and every lcore have let go of its segment.
    applications: Vec<Weak<Segment>>,
    links: HashMap<u64, Link>,
    /// The keys of the latest, some of which have gone.
    reattaching: VecDeque<u64>,
    last_key: u64,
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

    /// Keys, and whether each has hung up.
    fn events(&self, timeout: Option<&Timespec>) -> Vec<(u64, bool)> {
        let mut space = vec![MaybeUninit::uninit(); self.links.len() + 3];
        let Ok((events, _)) = epoll::wait(&self.poller, &mut space[..], timeout) else {
            return Vec::new();
        };
        let is_over = |flags: epoll::EventFlags| flags.contains(epoll::EventFlags::HUP);
        events.iter().map(|event| (event.data.u64(), is_over(event.flags))).collect()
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

    /// If the socket cannot be watched, its role ends at once.
    fn link(&mut self, socket: Rc<OwnedFd>, role: Role, ticket: Ticket) -> Result<u64, Errno> {
        self.last_key += 1;
        let key = self.last_key;
        let watched = epoll::add(
            &self.poller,
            &socket,
            epoll::EventData::new_u64(key),
            epoll::EventFlags::IN,
        );
        self.links.insert(key, Link { socket, role, tickets: vec![ticket] });
        watched.map(|()| key).inspect_err(|_| self.part(key))
    }

    fn unlink(&mut self, key: u64) -> Option<Role> {
        let Link { socket, role, .. } = self.links.remove(&key)?;
        // A program may have kept a copy of a socket that it sent us.
        let _ = epoll::delete(&self.poller, &socket);
        Some(role)
    }

    fn part(&mut self, key: u64) {
        let (app, change) = match self.unlink(key) {
            None | Some(Role::Newcomer | Role::Reattaching) => return,
            Some(Role::Process(app, owner)) => (app, Change::Death(owner)),
            Some(Role::Token(app, token)) => (app, Change::Unpin(token.slot)),
        };
        let _ = self.change(&app, change);
        self.leave(app);
    }

    fn leave(&self, app: Rc<App>) {
        if let Some(app) = Rc::into_inner(app) {
            let _ = self.change(&app, Change::End);
            // An lcore has let go of the segment by the time that it answers again.
            let _ = self.lcores.tell(Message::Settle);
        }
    }

    fn change(&self, app: &App, change: Change) -> Answer {
        self.lcores.tell(Message::Change(app.index, change))
    }
}
