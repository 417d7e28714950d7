//! Answering the requests that arrive on a control connection or a token.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;

use fastsock_session::Errno;
use fastsock_session::control::{self, FullTable, Reply, Request, RequestKind};
use fastsock_session::shared::{LAYOUT_VERSION, MAX_WATCHERS, Notice, Owner, SlotId};
use rustix::event::Timespec;
use rustix::net::RecvFlags;
use rustix::process::{Resource, getrlimit};

use super::state::{App, Connection, ControlServer, Role, Token};
use crate::message::{Change, Message};
use crate::refusals::Refusal;

/// The value to reply with, and perhaps a descriptor to enclose.
type Outcome = Result<(u32, Option<OwnedFd>), Errno>;

pub(super) fn refuse(socket: &OwnedFd, error: Errno) {
    reply(socket, 0, Err(error));
}

fn reply(socket: &OwnedFd, serial: u32, outcome: Outcome) {
    let fd = outcome.as_ref().ok().and_then(|(_, fd)| fd.as_ref().map(AsFd::as_fd));
    let mut reply = Reply::new(outcome.as_ref().map(|&(value, _)| value).map_err(|&error| error));
    reply.serial = serial;
    // A program that cannot take its answer is dead, or harms only itself.
    if let (Err(error), Some(_)) = (control::answer(socket, &reply, fd.as_slice()), fd) {
        self::reply(socket, serial, Err(error));
    }
}

impl ControlServer {
    /// Serves a connection that has hung up. A process may have announced a child just before it
    /// ended.
    pub(super) fn serve_to_the_end(&mut self, key: u64) {
        let is_process = |it: &Connection| matches!(it.role, Role::Process(..));
        while self.connections.get(&key).is_some_and(is_process) && self.serve_as(key, true) {}
        self.disconnect(key);
    }

    /// Serves one request, and returns whether there was one.
    pub(super) fn serve(&mut self, key: u64) -> bool {
        self.serve_as(key, false)
    }

    fn serve_as(&mut self, key: u64, has_hung_up: bool) -> bool {
        let Some(socket) = self.connections.get(&key).map(|it| it.socket.clone()) else {
            return false;
        };
        let (request, [fd, ..]) = match control::receive::<Request>(&socket, RecvFlags::DONTWAIT) {
            Ok(received) => received,
            Err(error) => {
                if error != Errno::AGAIN {
                    self.disconnect(key);
                }
                return false;
            }
        };
        let kind = request.kind().filter(|_| request.version == LAYOUT_VERSION).ok_or(Errno::PROTO);
        match self.connections[&key].role.clone() {
            role @ (Role::Attaching | Role::Reattaching) => {
                self.remove_connection(key);
                let rights = match (role, kind, fd) {
                    (Role::Attaching, Ok(RequestKind::Attach), credential) => {
                        control::peer(&socket)
                            .and_then(|peer| self.admission.grant(&peer, &request.host, credential))
                    }
                    (Role::Reattaching, Ok(RequestKind::Return), Some(credential)) => {
                        self.admission.readmit(&credential)
                    }
                    _ => Err(Errno::PROTO),
                };
                let attached = rights.and_then(|rights| self.attach(socket.clone(), rights));
                attached.unwrap_or_else(|error| refuse(&socket, error));
            }
            Role::Process(app, process) => {
                match kind {
                    Ok(RequestKind::Fork) => self.add_child(&app, process, Owner(request.slot), fd),
                    _ if has_hung_up => {}
                    Ok(RequestKind::WakeSocket) => {
                        self.add_wake_socket(key, &app, request.slot, fd)
                    }
                    Ok(RequestKind::WatchNetwork) => {
                        _ = self.add_watcher(key, &app, request.slot, fd)
                    }
                    Ok(
                        RequestKind::Network | RequestKind::RouteTo | RequestKind::UnwatchNetwork,
                    ) => {
                        reply(
                            &socket,
                            request.serial,
                            self.answer_about_network(key, &app, &request),
                        );
                    }
                    Ok(RequestKind::Refused) => {
                        let table = FullTable::ALL.get(request.slot as usize);
                        table.map(|&table| self.refusals.note(Refusal::Table(table)));
                    }
                    Ok(RequestKind::Notice) => {
                        let program = app.processes.program(process.index()).unwrap_or_default();
                        self.refusals.log_notice(program, Notice::numbered(request.slot));
                    }
                    _ => {
                        let outcome = kind
                            .and_then(|kind| self.answer(&app, process, kind, request.slot, fd));
                        reply(&socket, request.serial, outcome);
                    }
                }
                // `Settle` may have found that this very process is dead, which makes this the last
                // reference.
                self.release_app(app);
            }
            Role::Token(app, token) => match fd {
                Some(answers) => self.answer_on_token(&app, &token, kind, Rc::new(answers)),
                None => self.reset_after_raw_write(&app, &token),
            },
        }
        true
    }

    /// A socket that is refused is closed, which tells its thread to poll instead.
    fn add_wake_socket(&mut self, key: u64, app: &App, waiter: u32, socket: Option<OwnedFd>) {
        let waiter = waiter as usize % MAX_WATCHERS;
        // The last descriptors are kept for new processes, which cannot do without.
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let socket = socket.filter(|it| (it.as_raw_fd() as u64) < limit - limit / 16);
        let socket = socket.ok_or_else(|| self.refusals.note(Refusal::Descriptors));
        if let Ok((socket, ticket)) =
            socket.and_then(|it| Ok((it, self.quota.take(app.rights.uid)?)))
        {
            let socket = Arc::new(socket);
            let _ = self.change(app, Change::WakeSocket(waiter, socket.clone()));
            self.connections.entry(key).and_modify(|connection| {
                connection.tickets.push(ticket);
                connection.waiters.push((waiter, socket));
            });
        }
    }

    fn answer(
        &mut self,
        app: &Rc<App>,
        process: Owner,
        kind: RequestKind,
        number: u32,
        fd: Option<OwnedFd>,
    ) -> Outcome {
        match kind {
            RequestKind::AddTls => Ok((app.tls.add(fd.ok_or(Errno::PROTO)?)?, None)),
            RequestKind::RemoveTls => app.tls.remove(number).map(|()| (0, None)),
            RequestKind::Settle => {
                let events = self.events(Some(&Timespec::default()));
                let hung_up = events.into_iter().filter(|&(_, has_hung_up)| has_hung_up);
                hung_up.for_each(|(key, _)| self.serve_to_the_end(key));
                self.lcores.send(Message::Settle).map(|()| (0, None))
            }
            RequestKind::ExportToChild | RequestKind::ExportToPeer => {
                let (slot, admits_anyone) =
                    (SlotId::new(number as usize), kind == RequestKind::ExportToChild);
                let token = Token { slot, kernel_half: fd, admits_anyone };
                self.export(app, process, token).map(|token| (0, Some(token)))
            }
            _ => Err(Errno::PROTO),
        }
    }

    fn export(&mut self, app: &Rc<App>, process: Owner, token: Token) -> Result<OwnedFd, Errno> {
        let (ticket, (ours, theirs)) = (self.quota.take(app.rights.uid)?, control::pair()?);
        // A program without the shim must get an error from it, not a hang.
        rustix::io::ioctl_fionbio(&theirs, true)?;
        control::name_token(&theirs, app.id, self.last_key)?;
        let for_half =
            token.kernel_half.as_ref().map(|_| self.quota.take(app.rights.uid)).transpose()?;
        self.change(app, Change::AddToken(process, token.slot))?;
        let key =
            self.add_connection(Rc::new(ours), Role::Token(app.clone(), Rc::new(token)), ticket)?;
        self.connections.entry(key).and_modify(|it| it.tickets.extend(for_half));
        Ok(theirs)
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
                let uid = control::peer(&answers)?.uid;
                let is_trusted = token.admits_anyone || uid == app.rights.uid || uid == 0;
                if is_trusted { self.add_process(app, answers.clone()) } else { Err(Errno::ACCESS) }
            }
            RequestKind::Redeem => {
                let half = token.kernel_half.as_ref().map(AsFd::as_fd);
                let reply = Reply::new(Ok(token.slot.index() as u32));
                control::answer(&answers, &reply, half.as_slice())
            }
            _ => Err(Errno::PROTO),
        });
        answered.unwrap_or_else(|error| refuse(&answers, error));
    }

    fn reset_after_raw_write(&self, app: &App, token: &Token) {
        tracing::warn!(
            "a program without libfastsock.so wrote to an inherited socket, which is now reset: \
             a static binary or one that makes its own system calls cannot use the stack"
        );
        let _ = self.change(app, Change::RawWrite(token.slot));
    }
}
