//! Answering what comes on a control connection or a token.

use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use fastsock_protocols::tls::Registry;
use fastsock_session::Errno;
use fastsock_session::control::{self, Ask, Reply, Request};
use fastsock_session::shared::{CHUNK_SIZE, LAYOUT_VERSION, Owner, Segment, SlotId};
use parking_lot::Mutex;
use rustix::event::Timespec;
use rustix::net::RecvFlags;
use rustix::net::sockopt::socket_peercred;

use super::admission::program_name;
use super::credential::Rights;
use super::{Keeper, Role, Tenant, Token};
use crate::accept_queues::AcceptQueues;
use crate::lcore_shard::ACCEPT_CHUNKS;
use crate::message::{self, Change, Message, Start};
use crate::session::MAX_APPLICATIONS;

type Outcome = Result<(u32, Option<OwnedFd>), Errno>;

pub(super) fn reply(socket: &OwnedFd, outcome: Outcome) {
    let fd = outcome.as_ref().ok().and_then(|(_, fd)| fd.as_ref().map(AsFd::as_fd));
    let result = outcome.as_ref().map(|&(value, _)| value).map_err(|&error| error);
    // A program that cannot take its answer is dead, or harms only itself.
    let _ = control::send(socket, &Reply::new(result), fd.as_slice());
}

impl Keeper {
    pub(super) fn serve(&mut self, key: u64) {
        let Some(link) = self.links.get(&key) else { return };
        let (socket, role) = (link.socket.clone(), link.role.clone());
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
            Role::Newcomer | Role::Stranger => {
                self.unlink(key);
                let rights = match (role, ask, fd) {
                    (Role::Newcomer, Ok(Ask::Attach), _) => socket_peercred(&socket)
                        .and_then(|peer| self.admission.grant(&peer, &request.host)),
                    (Role::Stranger, Ok(Ask::Return), Some(pass)) => self.admission.honour(&pass),
                    _ => Err(Errno::PROTO),
                };
                let attached = rights.and_then(|rights| self.attach(socket.clone(), rights));
                attached.unwrap_or_else(|error| reply(&socket, Err(error)));
            }
            Role::Process(tenant, owner) => {
                let slot = SlotId::new(request.slot as usize);
                let outcome = ask.and_then(|ask| match ask {
                    Ask::AddTls => Ok((tenant.tls.add(fd.ok_or(Errno::PROTO)?)?, None)),
                    Ask::RemoveTls => tenant.tls.remove(request.slot).map(|()| (0, None)),
                    _ => self.answer(key, &tenant, owner, ask, slot, fd),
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

    fn attach(&mut self, socket: Rc<OwnedFd>, rights: Rights) -> Result<(), Errno> {
        let returned_earlier = self.links.values().find_map(|link| match &link.role {
            Role::Process(tenant, _) | Role::Token(tenant, _) if tenant.rights == rights => {
                Some(tenant.clone())
            }
            _ => None,
        });
        let tenant = returned_earlier.map_or_else(|| self.start(&socket, rights), Ok)?;
        let entered = self.enter(&tenant, socket);
        self.leave(tenant);
        entered
    }

    fn start(&mut self, socket: &OwnedFd, rights: Rights) -> Result<Rc<Tenant>, Errno> {
        let (host, peer) =
            (self.admission.find_host(rights.host.text())?, socket_peercred(socket)?);
        let (index, uid) = (self.vacancy()?, rights.uid);
        let _tickets = [self.quota.take(uid)?, self.quota.take(uid)?];
        let (segment, file) = Segment::create()?;
        segment.send_pool.limit_to(self.limits.application_memory / 2 / CHUNK_SIZE);
        let (segment, doorbell) = (Arc::new(segment), Arc::new(message::doorbell()?));
        self.applications[index] = Arc::downgrade(&segment);
        self.admission.keep_told(host, &segment);
        let tls = Arc::new(Registry::default());
        let started = self.lcores.tell(Message::Start(Start {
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
        let tenant = Rc::new(Tenant {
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
            self.leave(tenant);
            return Err(error);
        }
        Ok(tenant)
    }

    fn vacancy(&mut self) -> Result<usize, Errno> {
        let free = self.applications.iter().position(|segment| segment.strong_count() == 0);
        let index = free.unwrap_or(self.applications.len());
        if index >= MAX_APPLICATIONS {
            return Err(self.quota.refuse());
        }
        self.applications.resize_with(self.applications.len().max(index + 1), Weak::new);
        Ok(index)
    }

    fn enter(&mut self, tenant: &Rc<Tenant>, socket: Rc<OwnedFd>) -> Result<(), Errno> {
        let (program, ticket) =
            (program_name(&socket_peercred(&socket)?), self.quota.take(tenant.rights.uid)?);
        let pass = tenant.rights.to_pass()?;
        let owner = Owner(self.change(tenant, Change::Enter(program))?);
        let key = self.link(socket.clone(), Role::Process(tenant.clone(), owner), ticket)?;
        let mut welcome = self.admission.welcome(tenant.host, tenant.id, owner);
        (welcome.lcores, welcome.lineage) = (self.lcores.all.len() as u16, tenant.rights.lineage);
        control::send(
            &socket,
            &welcome,
            &[tenant.file.as_fd(), tenant.doorbell.as_fd(), pass.as_fd()],
        )
        .inspect_err(|_| self.part(key))
    }

    fn answer(
        &mut self,
        key: u64,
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
            return Ok((self.lcores.tell(Message::Settle)?, None));
        }
        let (ticket, (ours, theirs)) = (self.quota.take(tenant.rights.uid)?, control::pair()?);
        let value = match ask {
            Ask::Bell => {
                let number = self.change(tenant, Change::Bell(owner, Arc::new(ours)))?;
                self.links.entry(key).and_modify(|link| link.tickets.push(ticket));
                number
            }
            Ask::Fork => {
                self.change(tenant, Change::Pause)?;
                let child = self.change(tenant, Change::Fork(owner))?;
                self.link(Rc::new(ours), Role::Process(tenant.clone(), Owner(child)), ticket)?;
                child
            }
            Ask::ExportToChild | Ask::ExportToPeer => {
                // A program without the shim must get an error from it, not a hang.
                rustix::io::ioctl_fionbio(&theirs, true)?;
                control::name_token(&theirs, tenant.id, self.last_key)?;
                let for_half =
                    kernel_half.as_ref().map(|_| self.quota.take(tenant.rights.uid)).transpose()?;
                self.change(tenant, Change::Pin(owner, slot))?;
                let token = Token { slot, kernel_half, admits_anyone: ask == Ask::ExportToChild };
                let key =
                    self.link(Rc::new(ours), Role::Token(tenant.clone(), Rc::new(token)), ticket)?;
                self.links.entry(key).and_modify(|link| link.tickets.extend(for_half));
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
                let is_trusted = token.admits_anyone || uid == tenant.rights.uid || uid == 0;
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
