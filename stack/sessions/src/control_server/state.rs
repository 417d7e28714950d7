//! The control server's record of applications and connections, and what it does when one ends.

use std::collections::{HashMap, VecDeque};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use fastsock_protocols::tls::Registry;
use fastsock_session::Errno;
use fastsock_session::credential::Rights;
use fastsock_session::lifeline::LifelineOwner;
use fastsock_session::shared::{Owner, Segment, SlotId};
use rustix::event::{Timespec, epoll};

use super::admission::Admission;
use super::lcore_channels::LcoreChannels;
use super::quota::{Quota, Ticket};
use crate::message::{Answer, Change, Message};
use crate::processes::Processes;
use crate::refusals::Refusals;
use crate::route_publisher::Watcher;
use crate::session_limits::SessionLimits;

/// What the control server knows of an application. Each of its processes and tokens holds a
/// reference.
pub(super) struct App {
    pub index: usize,
    pub id: u64,
    pub host: usize,
    pub rights: Rights,
    /// The segment's memfd.
    pub file: OwnedFd,
    pub doorbell: Arc<OwnedFd>,
    pub tls: Arc<Registry>,
    pub _tickets: [Ticket; 2],
    pub segment: Arc<Segment>,
    pub processes: Arc<Processes>,
}

/// What is at the other end of a connection.
#[derive(Clone)]
pub(super) enum Role {
    /// A program that has connected and has yet to attach.
    Attaching,
    /// A program that has connected and has yet to show its reattach credential.
    Reattaching,
    Process(Rc<App>, Owner),
    Token(Rc<App>, Rc<Token>),
}

pub(super) struct Token {
    pub slot: SlotId,
    pub kernel_half: Option<OwnedFd>,
    /// The token went to a child, which may since have become another user.
    pub admits_anyone: bool,
}

pub(super) struct Connection {
    pub socket: Rc<OwnedFd>,
    pub role: Role,
    /// The quota for the socket, and for the wake sockets and the kernel half that go with it.
    pub tickets: Vec<Ticket>,
    /// The process's wake sockets, by their waiters' numbers. A program chooses them, so they could be
    /// slow to close, which an lcore must not be left to do.
    pub waiters: Vec<(usize, Arc<OwnedFd>)>,
    /// The process's netlink sockets that subscribe to changes, each with its quota.
    pub watchers: Vec<(Arc<Watcher>, Ticket)>,
}

pub(super) struct ControlServer {
    /// This comes first, so that programs know of the daemon's end by the time that they are hung up on.
    pub lifeline: LifelineOwner,
    pub refusals: Arc<Refusals>,
    pub admission: Admission,
    pub limits: Arc<SessionLimits>,
    pub quota: Quota,
    pub poller: OwnedFd,
    pub lcores: LcoreChannels,
    /// The applications' segments, by index. An index is free once the control server and every
    /// lcore have dropped the segment.
    pub applications: Vec<Weak<Segment>>,
    /// The running applications, by the rights with which their other processes can reattach.
    pub by_rights: HashMap<Rights, std::rc::Weak<App>>,
    /// Keyed by epoll key.
    pub connections: HashMap<u64, Connection>,
    /// The keys of the latest connections to the reattach socket. Some of them may have gone.
    pub reattaching: VecDeque<u64>,
    pub last_key: u64,
}

impl ControlServer {
    /// Waits for connections to become ready. Returns their keys, and whether each has hung up.
    pub(super) fn events(&self, timeout: Option<&Timespec>) -> Vec<(u64, bool)> {
        let mut space = vec![MaybeUninit::uninit(); self.connections.len() + 3];
        let Ok((events, _)) = epoll::wait(&self.poller, &mut space[..], timeout) else {
            return Vec::new();
        };
        let is_hang_up = |flags: epoll::EventFlags| flags.contains(epoll::EventFlags::HUP);
        events.iter().map(|event| (event.data.u64(), is_hang_up(event.flags))).collect()
    }

    /// Starts watching a socket, and returns its key. If it cannot be watched, it is treated as
    /// having hung up.
    pub(super) fn add_connection(
        &mut self,
        socket: Rc<OwnedFd>,
        role: Role,
        ticket: Ticket,
    ) -> Result<u64, Errno> {
        self.last_key += 1;
        let key = self.last_key;
        let watched = epoll::add(
            &self.poller,
            &socket,
            epoll::EventData::new_u64(key),
            epoll::EventFlags::IN,
        );
        let (tickets, waiters, watchers) = (vec![ticket], Vec::new(), Vec::new());
        self.connections.insert(key, Connection { socket, role, tickets, waiters, watchers });
        watched.map(|()| key).inspect_err(|_| self.disconnect(key))
    }

    pub(super) fn remove_connection(&mut self, key: u64) -> Option<Connection> {
        let connection = self.connections.remove(&key)?;
        // Closing is not enough to leave the epoll set: a program may have kept a copy of a socket
        // that it sent us.
        let _ = epoll::delete(&self.poller, &connection.socket);
        Some(connection)
    }

    /// Removes a connection, and tells the lcores that its process or token is gone.
    pub(super) fn disconnect(&mut self, key: u64) {
        let Some(Connection { role, waiters, .. }) = self.remove_connection(key) else { return };
        match role {
            Role::Attaching | Role::Reattaching => {}
            Role::Process(app, process) => {
                self.reap(&app, process, waiters.iter().map(|&(number, _)| number).collect());
                self.release_app(app);
            }
            Role::Token(app, token) => {
                let _ = self.change(&app, Change::RemoveToken(token.slot));
                self.release_app(app);
            }
        }
    }

    pub(super) fn reap(&self, app: &App, process: Owner, waiters: Vec<usize>) {
        app.processes.reap(&app.segment, process, self.lcores.all.len());
        let _ = self.change(app, Change::ProcessExit(waiters.into()));
        // The lcores have dropped the wake sockets, so other processes may have the numbers.
        let claims = &app.segment.waiter_claims;
        claims.taken_by(process).for_each(|waiter| claims.release(waiter));
    }

    /// Drops a reference to an application, and ends the application if that was the last.
    pub(super) fn release_app(&mut self, app: Rc<App>) {
        if let Some(app) = Rc::into_inner(app) {
            self.by_rights.remove(&app.rights);
            let _ = self.change(&app, Change::End);
        }
    }

    pub(super) fn change(&self, app: &App, change: Change) -> Answer {
        self.lcores.send(Message::Change(app.index, change))
    }
}
