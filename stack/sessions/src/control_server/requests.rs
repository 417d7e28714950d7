//! Answering the requests that arrive on a control connection or a token.

use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use fastsock_protocols::tls::Registry;
use fastsock_session::control::{self, Reply, Request, RequestKind};
use fastsock_session::shared::{CHUNK_SIZE, LAYOUT_VERSION, Owner, Segment, SlotId};
use fastsock_session::{Errno, doorbell};
use parking_lot::Mutex;
use rustix::event::Timespec;
use rustix::net::RecvFlags;
use rustix::net::sockopt::socket_peercred;

use super::admission::program_name;
use super::credential::Rights;
use super::state::{App, ControlServer, Role, Token};
use crate::accept_queues::AcceptQueues;
use crate::lcore_shard::ACCEPT_CHUNKS;
use crate::message::{Change, Message, Start};
use crate::session::MAX_APPLICATIONS;

/// The value to reply with, and perhaps a descriptor to enclose.
type Outcome = Result<(u32, Option<OwnedFd>), Errno>;

pub(super) fn reply(socket: &OwnedFd, outcome: Outcome) {
    let fd = outcome.as_ref().ok().and_then(|(_, fd)| fd.as_ref().map(AsFd::as_fd));
    let result = outcome.as_ref().map(|&(value, _)| value).map_err(|&error| error);
    // A program that cannot take its answer is dead, or harms only itself.
    let _ = control::send(socket, &Reply::new(result), fd.as_slice());
}

impl ControlServer {
    pub(super) fn serve(&mut self, key: u64) {
        let Some(connection) = self.connections.get(&key) else { return };
        let (socket, role) = (connection.socket.clone(), connection.role.clone());
        let (request, [fd, ..]) = match control::receive::<Request>(&socket, RecvFlags::DONTWAIT) {
            Ok(received) => received,
            Err(Errno::AGAIN) => return,
            Err(_) => {
                drop(role);
                return self.disconnect(key);
            }
        };
        let kind = request.ask().filter(|_| request.version == LAYOUT_VERSION).ok_or(Errno::PROTO);
        match role {
            Role::Attaching | Role::Reattaching => {
                self.remove_connection(key);
                let rights = match (role, kind, fd) {
                    (Role::Attaching, Ok(RequestKind::Attach), _) => socket_peercred(&socket)
                        .and_then(|peer| self.admission.grant(&peer, &request.host)),
                    (Role::Reattaching, Ok(RequestKind::Return), Some(credential)) => {
                        self.admission.readmit(&credential)
                    }
                    _ => Err(Errno::PROTO),
                };
                let attached = rights.and_then(|rights| self.attach(socket.clone(), rights));
                attached.unwrap_or_else(|error| reply(&socket, Err(error)));
            }
            Role::Process(app, owner) => {
                let slot = SlotId::new(request.slot as usize);
                let outcome = kind.and_then(|kind| match kind {
                    RequestKind::AddTls => Ok((app.tls.add(fd.ok_or(Errno::PROTO)?)?, None)),
                    RequestKind::RemoveTls => app.tls.remove(request.slot).map(|()| (0, None)),
                    _ => self.answer_process(key, &app, owner, kind, slot, fd),
                });
                reply(&socket, outcome);
                // `Settle` may have found that this very process is dead, which makes this the last
                // reference.
                self.release_app(app);
            }
            Role::Token(app, token) => match fd {
                Some(answers) => self.answer_on_token(&app, &token, kind, Rc::new(answers)),
                None => self.reset_after_raw_write(&app, &token),
            },
        }
    }

    /// Starts a new application, or joins one that another of its processes has already reattached.
    fn attach(&mut self, socket: Rc<OwnedFd>, rights: Rights) -> Result<(), Errno> {
        let already_reattached = self.connections.values().find_map(|it| match &it.role {
            Role::Process(app, _) | Role::Token(app, _) if app.rights == rights => {
                Some(app.clone())
            }
            _ => None,
        });
        let app = already_reattached.map_or_else(|| self.start(&socket, rights), Ok)?;
        let added = self.add_process(&app, socket);
        self.release_app(app);
        added
    }

    fn start(&mut self, socket: &OwnedFd, rights: Rights) -> Result<Rc<App>, Errno> {
        let (host, peer) =
            (self.admission.find_host(rights.host.text())?, socket_peercred(socket)?);
        let (index, uid) = (self.free_app_index()?, rights.uid);
        let _tickets = [self.quota.take(uid)?, self.quota.take(uid)?];
        let (segment, file) = Segment::create()?;
        segment.send_pool.limit_to(self.limits.application_memory / 2 / CHUNK_SIZE);
        let (segment, doorbell) = (Arc::new(segment), Arc::new(doorbell::eventfd()?));
        self.applications[index] = Arc::downgrade(&segment);
        self.admission.subscribe_to_routes(host, &segment);
        let tls = Arc::new(Registry::default());
        let started = self.lcores.send(Message::Start(Start {
            index,
            segment: segment.clone(),
            accept_queues: Arc::new(Mutex::new(AcceptQueues::new(ACCEPT_CHUNKS))),
            doorbell: doorbell.clone(),
            host,
            uid,
            first_port: rights.first_port as u16,
            program: program_name(&peer),
            tls: tls.clone(),
        }));
        let id = RandomState::new().hash_one(self.last_key);
        let app = Rc::new(App {
            index,
            id,
            host,
            rights,
            file,
            doorbell,
            tls,
            _tickets,
            _segment: segment,
        });
        if let Err(error) = started {
            self.release_app(app);
            return Err(error);
        }
        Ok(app)
    }

    fn free_app_index(&mut self) -> Result<usize, Errno> {
        let free = self.applications.iter().position(|segment| segment.strong_count() == 0);
        let index = free.unwrap_or(self.applications.len());
        if index >= MAX_APPLICATIONS {
            return Err(self.quota.refuse());
        }
        self.applications.resize_with(self.applications.len().max(index + 1), Weak::new);
        Ok(index)
    }

    fn add_process(&mut self, app: &Rc<App>, socket: Rc<OwnedFd>) -> Result<(), Errno> {
        let (program, ticket) =
            (program_name(&socket_peercred(&socket)?), self.quota.take(app.rights.uid)?);
        let credential = app.rights.to_credential()?;
        let owner = Owner(self.change(app, Change::AddProcess(program))?);
        let key = self.add_connection(socket.clone(), Role::Process(app.clone(), owner), ticket)?;
        let mut attach_reply = self.admission.attach_reply(app.host, app.id, owner);
        (attach_reply.lcores, attach_reply.lineage) =
            (self.lcores.all.len() as u16, app.rights.lineage);
        control::send(
            &socket,
            &attach_reply,
            &[app.file.as_fd(), app.doorbell.as_fd(), credential.as_fd()],
        )
        .inspect_err(|_| self.disconnect(key))
    }

    fn answer_process(
        &mut self,
        key: u64,
        app: &Rc<App>,
        owner: Owner,
        kind: RequestKind,
        slot: SlotId,
        kernel_half: Option<OwnedFd>,
    ) -> Outcome {
        if kind == RequestKind::Settle {
            let events = self.events(Some(&Timespec::default()));
            events
                .iter()
                .filter(|(_, has_hung_up)| *has_hung_up)
                .for_each(|&(key, _)| self.disconnect(key));
            return Ok((self.lcores.send(Message::Settle)?, None));
        }
        let (ticket, (ours, theirs)) = (self.quota.take(app.rights.uid)?, control::pair()?);
        let value = match kind {
            RequestKind::WakeSocket => {
                let number = self.change(app, Change::WakeSocket(owner, Arc::new(ours)))?;
                self.connections.entry(key).and_modify(|it| it.tickets.push(ticket));
                number
            }
            RequestKind::Fork => {
                self.change(app, Change::Pause)?;
                let child = self.change(app, Change::Fork(owner))?;
                self.add_connection(
                    Rc::new(ours),
                    Role::Process(app.clone(), Owner(child)),
                    ticket,
                )?;
                child
            }
            RequestKind::ExportToChild | RequestKind::ExportToPeer => {
                // A program without the shim must get an error from it, not a hang.
                rustix::io::ioctl_fionbio(&theirs, true)?;
                control::name_token(&theirs, app.id, self.last_key)?;
                let for_half =
                    kernel_half.as_ref().map(|_| self.quota.take(app.rights.uid)).transpose()?;
                self.change(app, Change::AddToken(owner, slot))?;
                let token =
                    Token { slot, kernel_half, admits_anyone: kind == RequestKind::ExportToChild };
                let key = self.add_connection(
                    Rc::new(ours),
                    Role::Token(app.clone(), Rc::new(token)),
                    ticket,
                )?;
                self.connections.entry(key).and_modify(|it| it.tickets.extend(for_half));
                0
            }
            _ => return Err(Errno::PROTO),
        };
        Ok((value, Some(theirs)))
    }

    fn answer_on_token(
        &mut self,
        app: &Rc<App>,
        token: &Token,
        kind: Result<RequestKind, Errno>,
        answers: Rc<OwnedFd>,
    ) {
        let answered = kind.and_then(|kind| match kind {
            RequestKind::Join => {
                let uid = socket_peercred(&answers)?.uid.as_raw();
                let is_trusted = token.admits_anyone || uid == app.rights.uid || uid == 0;
                if is_trusted { self.add_process(app, answers.clone()) } else { Err(Errno::ACCESS) }
            }
            RequestKind::Redeem => {
                let half = token.kernel_half.as_ref().map(AsFd::as_fd);
                control::send(&answers, &Reply::new(Ok(token.slot.index() as u32)), half.as_slice())
            }
            _ => Err(Errno::PROTO),
        });
        answered.unwrap_or_else(|error| reply(&answers, Err(error)));
    }

    fn reset_after_raw_write(&self, app: &App, token: &Token) {
        tracing::warn!(
            "a program without libfastsock.so wrote to an inherited socket, which is now reset: \
             a static binary or one that makes its own system calls cannot use the stack"
        );
        let _ = self.change(app, Change::RawWrite(token.slot));
    }
}
