//! The thread that holds every control connection and token, and hears them hang up.

mod admission;
mod requests;

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam::channel::{Receiver, Sender, select};
use fastsock_session::Errno;
use fastsock_session::shared::{Owner, Segment, SlotId};
use rustix::event::{Timespec, epoll};
use rustix::net::SocketFlags;

use self::admission::Admission;
use super::HostView;
use super::message::{self, Answer, Change, Message};
use crate::tls::Registry;

const LISTENER: u64 = 0;
const STOP: u64 = 1;
/// How long to leave newcomers waiting when the daemon has no descriptor for them.
const BACK_OFF: Duration = Duration::from_millis(10);

/// Dropping it stops the thread, and so tells every program that the daemon is gone.
pub struct Door {
    stop: Option<Sender<()>>,
    stop_bell: OwnedFd,
    thread: Option<JoinHandle<()>>,
}

/// The way to the lcore, the doorbell that wakes it, and the way back.
type Line = (Sender<Message>, OwnedFd, Receiver<Answer>);

impl Door {
    pub(super) fn open(
        socket: &Path,
        hosts: Vec<HostView>,
        group: Option<u32>,
        lcore: Line,
    ) -> io::Result<Self> {
        let admission = Admission::listen(socket, hosts, group)?;
        let (poller, stop_bell) =
            (epoll::create(epoll::CreateFlags::CLOEXEC)?, message::doorbell()?);
        for (fd, key) in [(&admission.listener, LISTENER), (&stop_bell, STOP)] {
            epoll::add(&poller, fd, epoll::EventData::new_u64(key), epoll::EventFlags::IN)?;
        }
        let (stop, stopped) = crossbeam::channel::bounded(0);
        let thread = std::thread::Builder::new().name("fastsock-door".into()).spawn(move || {
            Keeper { admission, poller, lcore, stopped, links: HashMap::new(), last_key: STOP }
                .run()
        })?;
        Ok(Self { stop: Some(stop), stop_bell, thread: Some(thread) })
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.stop = None;
        let _ = rustix::io::write(&self.stop_bell, &1u64.to_ne_bytes());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// What the door knows of an application. Each of its processes and tokens has a reference.
struct Tenant {
    index: usize,
    id: u64,
    host: usize,
    uid: u32,
    file: OwnedFd,
    doorbell: OwnedFd,
    tls: Arc<Registry>,
    /// Keeps the unmapping of a large segment off the lcore, unless sessions outlive the program.
    _segment: Arc<Segment>,
}

#[derive(Clone)]
enum Role {
    /// Connected, and yet to attach.
    Newcomer,
    Process(Rc<Tenant>, Owner),
    Token(Rc<Tenant>, Rc<Token>),
}

struct Token {
    slot: SlotId,
    kernel_half: Option<OwnedFd>,
    /// It went to a child, who may have become another user.
    admits_anyone: bool,
}

struct Keeper {
    admission: Admission,
    poller: OwnedFd,
    lcore: Line,
    stopped: Receiver<()>,
    links: HashMap<u64, (Rc<OwnedFd>, Role)>,
    last_key: u64,
}

impl Keeper {
    fn run(&mut self) {
        loop {
            for (key, has_hung_up) in self.events(None) {
                match key {
                    STOP => return,
                    LISTENER => self.accept(),
                    _ if has_hung_up => self.part(key),
                    _ => self.serve(key),
                }
            }
        }
    }

    /// Keys, and whether each has hung up.
    fn events(&self, timeout: Option<&Timespec>) -> Vec<(u64, bool)> {
        let mut space = vec![MaybeUninit::uninit(); self.links.len() + 2];
        let Ok((events, _)) = epoll::wait(&self.poller, &mut space[..], timeout) else {
            return Vec::new();
        };
        let is_over = |flags: epoll::EventFlags| flags.contains(epoll::EventFlags::HUP);
        events.iter().map(|event| (event.data.u64(), is_over(event.flags))).collect()
    }

    fn accept(&mut self) {
        let accepted = rustix::net::accept_with(&self.admission.listener, SocketFlags::CLOEXEC);
        match accepted.and_then(|socket| self.link(Rc::new(socket), Role::Newcomer)) {
            Ok(_) | Err(Errno::AGAIN) => {}
            Err(error) => {
                tracing::warn!("cannot let a program in: {error}; raise the daemon's `ulimit -n`");
                std::thread::sleep(BACK_OFF);
            }
        }
    }

    /// If the socket cannot be watched, its role ends at once.
    fn link(&mut self, socket: Rc<OwnedFd>, role: Role) -> Result<u64, Errno> {
        self.last_key += 1;
        let key = self.last_key;
        let watched = epoll::add(
            &self.poller,
            &socket,
            epoll::EventData::new_u64(key),
            epoll::EventFlags::IN,
        );
        self.links.insert(key, (socket, role));
        watched.map(|()| key).inspect_err(|_| self.part(key))
    }

    fn unlink(&mut self, key: u64) -> Option<Role> {
        let (socket, role) = self.links.remove(&key)?;
        // A program may have kept a copy of a socket that it sent us.
        let _ = epoll::delete(&self.poller, &socket);
        Some(role)
    }

    fn part(&mut self, key: u64) {
        let (tenant, change) = match self.unlink(key) {
            None | Some(Role::Newcomer) => return,
            Some(Role::Process(tenant, owner)) => (tenant, Change::Death(owner)),
            Some(Role::Token(tenant, token)) => (tenant, Change::Unpin(token.slot)),
        };
        let _ = self.change(&tenant, change);
        self.leave(tenant);
    }

    fn leave(&self, tenant: Rc<Tenant>) {
        if let Some(tenant) = Rc::into_inner(tenant) {
            let _ = self.change(&tenant, Change::End);
            // The lcore has let go of the segment by the time that it answers again.
            let _ = self.tell(Message::Settle);
        }
    }

    fn change(&self, tenant: &Tenant, change: Change) -> Answer {
        self.tell(Message::Change(tenant.index, change))
    }

    fn tell(&self, message: Message) -> Answer {
        let (messages, doorbell, answers) = &self.lcore;
        messages.try_send(message).map_err(|_| Errno::NETDOWN)?;
        let _ = rustix::io::write(doorbell, &1u64.to_ne_bytes());
        select! {
            recv(answers) -> answer => answer.unwrap_or(Err(Errno::NETDOWN)),
            recv(self.stopped) -> _ => Err(Errno::NETDOWN),
        }
    }
}
