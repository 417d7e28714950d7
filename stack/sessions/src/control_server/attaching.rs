//! Starting applications, and adding processes to them.

use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use fastsock_session::control::{self, FullTable};
use fastsock_session::credential::Rights;
use fastsock_session::shared::{CHUNK_SIZE, Owner, Segment};
use fastsock_session::{Errno, doorbell};

use super::admission::program_name;
use super::state::{App, ControlServer, Role};
use crate::message::{Message, Start};
use crate::refusals::Refusal;
use crate::session::MAX_APPLICATIONS;

impl ControlServer {
    /// Starts a new application, or joins one that another of its processes has already reattached.
    pub(super) fn attach(&mut self, socket: Rc<OwnedFd>, rights: Rights) -> Result<(), Errno> {
        let already_reattached = self.by_rights.get(&rights).and_then(std::rc::Weak::upgrade);
        let app = already_reattached.map_or_else(|| self.start(&socket, rights), Ok)?;
        let added = self.add_process(&app, socket);
        self.release_app(app);
        added
    }

    fn start(&mut self, socket: &OwnedFd, rights: Rights) -> Result<Rc<App>, Errno> {
        let (host, peer) = (self.admission.find_host(rights.host.text())?, control::peer(socket)?);
        let (index, uid) = (self.free_app_index()?, rights.uid);
        let _tickets = [self.quota.take(uid)?, self.quota.take(uid)?];
        let chunks = self.limits.application_memory() / 2 / CHUNK_SIZE;
        let (segment, file) = Segment::create(chunks)?;
        let start = Start {
            index,
            segment: Arc::new(segment),
            chunks,
            accept_queues: Arc::default(),
            processes: Arc::default(),
            doorbell: Arc::new(doorbell::eventfd()?),
            host,
            uid,
            first_port: rights.first_port as u16,
            program: program_name(&peer),
            tls: Arc::default(),
        };
        let Start { segment, processes, doorbell, tls, .. } = start.clone();
        self.applications[index] = Arc::downgrade(&segment);
        self.admission.publisher(host).subscribe(&segment);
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
            segment,
            processes,
        });
        self.by_rights.insert(rights, Rc::downgrade(&app));
        if let Err(error) = self.lcores.send(Message::Start(start)) {
            self.release_app(app);
            return Err(error);
        }
        Ok(app)
    }

    fn free_app_index(&mut self) -> Result<usize, Errno> {
        let free = self.applications.iter().position(|segment| segment.strong_count() == 0);
        let index = free.unwrap_or(self.applications.len());
        if index >= MAX_APPLICATIONS {
            return Err(self.refusals.note(Refusal::Applications));
        }
        self.applications.resize_with(self.applications.len().max(index + 1), Weak::new);
        Ok(index)
    }

    /// Adds the process at the other end of `socket`, and sends it what it needs.
    pub(super) fn add_process(&mut self, app: &Rc<App>, socket: Rc<OwnedFd>) -> Result<(), Errno> {
        let (program, ticket) =
            (program_name(&control::peer(&socket)?), self.quota.take(app.rights.uid)?);
        let credential = app.rights.to_credential()?;
        let process = app.segment.add_process(Owner::DAEMON);
        let process =
            process.ok_or_else(|| self.refusals.note(Refusal::Table(FullTable::Processes)))?;
        app.processes.register(&app.segment, process, program)?;
        let key =
            self.add_connection(socket.clone(), Role::Process(app.clone(), process), ticket)?;
        let mut attach_reply = self.admission.attach_reply(app.host, app.id, process);
        (attach_reply.lcores, attach_reply.lineage) =
            (self.lcores.all.len() as u16, app.rights.lineage);
        let files = [&app.file, &*app.doorbell, &credential, self.lifeline.file()].map(AsFd::as_fd);
        control::answer(&socket, &attach_reply, &files).inspect_err(|_| self.disconnect(key))
    }

    /// Takes charge of a child that `parent` has added to the segment. The child's `socket` is missing
    /// if the daemon had no descriptor for it. A child that is refused loses its sessions.
    pub(super) fn add_child(
        &mut self,
        app: &Rc<App>,
        parent: Owner,
        child: Owner,
        socket: Option<OwnedFd>,
    ) {
        let program = app.processes.program(parent.index()).unwrap_or_default();
        if app.processes.register(&app.segment, child, program).is_err() {
            return;
        }
        let socket = socket.ok_or_else(|| self.refusals.note(Refusal::Descriptors));
        match socket.and_then(|socket| Ok((socket, self.quota.take(app.rights.uid)?))) {
            Ok((socket, ticket)) => {
                _ = self.add_connection(Rc::new(socket), Role::Process(app.clone(), child), ticket);
            }
            Err(_) => self.reap(app, child, Vec::new()),
        }
    }
}
