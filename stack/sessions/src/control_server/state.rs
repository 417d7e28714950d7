//! The control server's record of applications and connections, and what it does when one ends.

use std::collections::{HashMap, VecDeque};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use fastsock_protocols::limits::Limits;
use fastsock_protocols::tls::Registry;
use fastsock_session::Errno;
use fastsock_session::shared::{Owner, Segment, SlotId};
use rustix::event::{Timespec, epoll};

use super::admission::Admission;
use super::credential::Rights;
use super::lcore_channels::Lines;
use super::quota::{Quota, Ticket};
use crate::message::{Answer, Change, Message};

/// What the door knows of an application. Each of its processes and tokens has a reference.
pub struct App {
    pub index: usize,
    pub id: u64,
    pub host: usize,
    pub rights: Rights,
    pub file: OwnedFd,
    pub doorbell: Arc<OwnedFd>,
    pub tls: Arc<Registry>,
    pub _tickets: [Ticket; 2],
    /// Keeps the unmapping of a large segment off the lcore, unless sessions outlive the program.
    pub _segment: Arc<Segment>,
}

#[derive(Clone)]
pub enum Role {
    /// Connected, and yet to attach.
    Newcomer,
    /// Connected, and yet to show a pass.
    Reattaching,
    Process(Rc<App>, Owner),
    Token(Rc<App>, Rc<Token>),
}

pub struct Token {
    pub slot: SlotId,
    pub kernel_half: Option<OwnedFd>,
    /// It went to a child, who may have become another user.
    pub admits_anyone: bool,
}

pub struct Link {
    pub socket: Rc<OwnedFd>,
    pub role: Role,
    /// For the socket, and for the bells and the kernel half that go with it.
    pub tickets: Vec<Ticket>,
}

pub struct ControlServer {
    pub admission: Admission,
    pub limits: Limits,
    pub quota: Quota,
    pub poller: OwnedFd,
    pub lcores: Lines,
    /// By index. A place is free once the door and every lcore have let go of its segment.
    pub applications: Vec<Weak<Segment>>,
    pub links: HashMap<u64, Link>,
    /// The keys of the latest, some of which have gone.
    pub reattaching: VecDeque<u64>,
    pub last_key: u64,
}

impl ControlServer {
    /// Keys, and whether each has hung up.
    pub fn events(&self, timeout: Option<&Timespec>) -> Vec<(u64, bool)> {
        let mut space = vec![MaybeUninit::uninit(); self.links.len() + 3];
        let Ok((events, _)) = epoll::wait(&self.poller, &mut space[..], timeout) else {
            return Vec::new();
        };
        let is_over = |flags: epoll::EventFlags| flags.contains(epoll::EventFlags::HUP);
        events.iter().map(|event| (event.data.u64(), is_over(event.flags))).collect()
    }

    /// If the socket cannot be watched, its role ends at once.
    pub fn link(&mut self, socket: Rc<OwnedFd>, role: Role, ticket: Ticket) -> Result<u64, Errno> {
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

    pub fn unlink(&mut self, key: u64) -> Option<Role> {
        let Link { socket, role, .. } = self.links.remove(&key)?;
        // A program may have kept a copy of a socket that it sent us.
        let _ = epoll::delete(&self.poller, &socket);
        Some(role)
    }

    pub fn part(&mut self, key: u64) {
        let (app, change) = match self.unlink(key) {
            None | Some(Role::Newcomer | Role::Reattaching) => return,
            Some(Role::Process(app, owner)) => (app, Change::Death(owner)),
            Some(Role::Token(app, token)) => (app, Change::Unpin(token.slot)),
        };
        let _ = self.change(&app, change);
        self.leave(app);
    }

    pub fn leave(&self, app: Rc<App>) {
        if let Some(app) = Rc::into_inner(app) {
            let _ = self.change(&app, Change::End);
            // An lcore has let go of the segment by the time that it answers again.
            let _ = self.lcores.tell(Message::Settle);
        }
    }

    pub fn change(&self, app: &App, change: Change) -> Answer {
        self.lcores.tell(Message::Change(app.index, change))
    }
}
