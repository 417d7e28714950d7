//! Answering what comes on a control connection or a token.

use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;

use fastsock_session::Errno;
use fastsock_session::control::{self, Ask, Reply, Request};
use fastsock_session::shared::{LAYOUT_VERSION, Owner, Segment, SlotId};
use rustix::event::Timespec;
use rustix::net::RecvFlags;
use rustix::net::sockopt::socket_peercred;

use super::admission::program_name;
use super::{Keeper, Role, Tenant, Token};
use crate::apps::message::{self, Change, Message, Start};
use crate::tls::Registry;

type Outcome = Result<(u32, Option<OwnedFd>), Errno>;

fn reply(socket: &OwnedFd, outcome: Outcome) {
    let fd = outcome.as_ref().ok().and_then(|(_, fd)| fd.as_ref().map(AsFd::as_fd));
    let result = outcome.as_ref().map(|&(value, _)| value).map_err(|&error| error);
    // A program that cannot take its answer is dead, or harms only itself.
    let _ = control::send(socket, &Reply::new(result), fd.as_slice());
}

impl Keeper {
    pub(super) fn serve(&mut self, key: u64) {
        let Some((socket, role)) = self.links.get(&key).cloned() else { return };
        let (request, [fd, ..]) = match control::receive::<Request>(&socket, RecvFlags::DONTWAIT) {
            Ok(received) => received,
            Err(Errno::AGAIN) => return,
            Err(_) => {
                drop(role);
                return self.part(key);
            }
        };
        let ask = request.ask().filter(|_| request.version == LAYOUT_VERSION).ok_or(Errno::PROTO);
        match role {
            Role::Newcomer => {
                self.unlink(key);
                let attached = match ask {
                    Ok(Ask::Attach) => self.attach(socket.clone(), &request),
                    _ => Err(Errno::PROTO),
                };
                attached.unwrap_or_else(|error| reply(&socket, Err(error)));
            }
            Role::Process(tenant, owner) => {
                let slot = SlotId::new(request.slot as usize);
                let outcome = ask.and_then(|ask| match ask {
                    Ask::AddTls => Ok((tenant.tls.add(fd.ok_or(Errno::PROTO)?)?, None)),
                    Ask::RemoveTls => tenant.tls.remove(request.slot).map(|()| (0, None)),
                    _ => self.answer(&tenant, owner, ask, slot, fd),
                });
                reply(&socket, outcome);
                // Settling may have found this very process dead.
                self.leave(tenant);
            }
            Role::Token(tenant, token) => match fd {
                Some(answers) => self.answer_holder(&tenant, &token, ask, Rc::new(answers)),
                None => self.spoil(&tenant, &token),
            },
        }
    }

    fn attach(&mut self, socket: Rc<OwnedFd>, request: &Request) -> Result<(), Errno> {
        let (host, peer) =
            (self.admission.find_host(request.host.text())?, socket_peercred(&socket)?);
        let (segment, file) = Segment::create()?;
        let (segment, doorbell, uid) = (Arc::new(segment), message::doorbell()?, peer.uid.as_raw());
        let tls = Arc::new(Registry::default());
        let index = self.tell(Message::Start(Start {
            segment: segment.clone(),
            doorbell: rustix::io::fcntl_dupfd_cloexec(&doorbell, 0)?,
            host,
            uid,
            program: program_name(&peer),
            tls: tls.clone(),
        }))? as usize;
        let id = RandomState::new().hash_one(self.last_key);
        let tenant =
            Rc::new(Tenant { index, id, host, uid, file, doorbell, tls, _segment: segment });
        let entered = self.enter(&tenant, socket);
        self.leave(tenant);
        entered
    }

    fn enter(&mut self, tenant: &Rc<Tenant>, socket: Rc<OwnedFd>) -> Result<(), Errno> {
        let program = program_name(&socket_peercred(&socket)?);
        let owner = Owner(self.change(tenant, Change::Enter(program))?);
        let key = self.link(socket.clone(), Role::Process(tenant.clone(), owner))?;
        let welcome = self.admission.welcome(tenant.host, tenant.id, owner);
        control::send(&socket, &welcome, &[tenant.file.as_fd(), tenant.doorbell.as_fd()])
            .inspect_err(|_| self.part(key))
    }

    fn answer(
        &mut self,
        tenant: &Rc<Tenant>,
        owner: Owner,
        ask: Ask,
        slot: SlotId,
        kernel_half: Option<OwnedFd>,
    ) -> Outcome {
        if ask == Ask::Settle {
            let events = self.events(Some(&Timespec::default()));
            events
                .iter()
                .filter(|(_, has_hung_up)| *has_hung_up)
                .for_each(|&(key, _)| self.part(key));
            return Ok((self.tell(Message::Settle)?, None));
        }
        let (ours, theirs) = control::pair()?;
        let value = match ask {
            Ask::Bell => self.change(tenant, Change::Bell(owner, ours))?,
            Ask::Fork => {
                let child = self.change(tenant, Change::Fork(owner))?;
                self.link(Rc::new(ours), Role::Process(tenant.clone(), Owner(child)))?;
                child
            }
            Ask::ExportToChild | Ask::ExportToPeer => {
                // A program without the shim must get an error from it, not a hang.
                rustix::io::ioctl_fionbio(&theirs, true)?;
                control::name_token(&theirs, tenant.id, self.last_key)?;
                self.change(tenant, Change::Pin(owner, slot))?;
                let token = Token { slot, kernel_half, admits_anyone: ask == Ask::ExportToChild };
                self.link(Rc::new(ours), Role::Token(tenant.clone(), Rc::new(token)))?;
                0
            }
            _ => return Err(Errno::PROTO),
        };
        Ok((value, Some(theirs)))
    }

    fn answer_holder(
        &mut self,
        tenant: &Rc<Tenant>,
        token: &Token,
        ask: Result<Ask, Errno>,
        answers: Rc<OwnedFd>,
    ) {
        let answered = ask.and_then(|ask| match ask {
            Ask::Join => {
                let uid = socket_peercred(&answers)?.uid.as_raw();
                let is_trusted = token.admits_anyone || uid == tenant.uid || uid == 0;
                if is_trusted { self.enter(tenant, answers.clone()) } else { Err(Errno::ACCESS) }
            }
            Ask::Redeem => {
                let half = token.kernel_half.as_ref().map(AsFd::as_fd);
                control::send(&answers, &Reply::new(Ok(token.slot.index() as u32)), half.as_slice())
            }
            _ => Err(Errno::PROTO),
        });
        answered.unwrap_or_else(|error| reply(&answers, Err(error)));
    }

    fn spoil(&self, tenant: &Tenant, token: &Token) {
        tracing::warn!(
            "a program without libfastsock.so wrote to an inherited socket, which is now reset: \
             a static binary or one that makes its own system calls cannot use the stack"
        );
        let _ = self.change(tenant, Change::Spoil(token.slot));
    }
}
