//! The `control` and `shared_memory` targets: a program that breaks the session protocol, on its
//! control connections or in its shared segment.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arbitrary::{Result, Unstructured};
use fastsock_protocols::host_config::TcpEngine;
use fastsock_session::control::RequestKind::{Fork, Refused, WakeSocket};
use fastsock_session::control::{self, Name, Request, RequestKind};
use fastsock_session::runtime_dir::{APPS_SOCKET, RETURN_SOCKET};
use fastsock_session::shared::{
    ACCEPT_CHUNKS, CHUNK_SIZE, CHUNKS, DATA_CHUNKS, Header, Owner, Segment, Slot, SlotId,
};
use rustix::fs::MemfdFlags;
use zerocopy::IntoBytes;

use crate::session_server::Daemon;

const SLOTS: usize = 6;
const ADDRESSES: [&str; 6] =
    ["127.0.0.1:80", "127.0.0.1:80", "0.0.0.0:80", "[::]:0", "198.18.0.1:80", "[::1]:80"];

/// An application's first process, with its segment.
struct Program {
    daemon: Daemon,
    segment: Segment,
    file: OwnedFd,
    /// The control connections, on which the daemon replies.
    connections: Vec<OwnedFd>,
    /// Every other descriptor: tokens, wake sockets, reattach credentials and so on.
    others: Vec<OwnedFd>,
}

pub fn control(input: &[u8]) {
    Program::run_script(input, Program::control_step);
}

pub fn shared_memory(input: &[u8]) {
    Program::run_script(input, Program::shared_memory_step);
}

fn slot(script: &mut Unstructured) -> Result<SlotId> {
    script.choose_index(SLOTS).map(SlotId::new)
}

impl Program {
    fn run_script(input: &[u8], step: fn(&mut Self, &mut Unstructured) -> Result<()>) {
        let [engine, script @ ..] = input else { return };
        let mut daemon = Daemon::start(TcpEngine::ALL[usize::from(*engine) % TcpEngine::ALL.len()]);
        let connection = daemon.connect(APPS_SOCKET);
        let (reply, [file, _, credential, _]) =
            daemon.call(&connection, &Request::new(RequestKind::Attach), &[]).unwrap();
        let (file, connections, others) =
            (file.unwrap(), vec![connection], vec![credential.unwrap()]);
        let segment = Segment::map_whole(&file).unwrap();
        let me = Owner(reply.reply.result().unwrap());
        for id in (0..SLOTS).map(SlotId::new) {
            segment.holds(me.index()).add(me, id, segment.tally(id).unwrap());
        }

        let mut program = Self { daemon, segment, file, connections, others };
        let script = &mut Unstructured::new(script);
        while !script.is_empty() && step(&mut program, script).is_ok() {}
        program.daemon.show();
        drop((program.connections, program.others));
        program.daemon.assert_all_is_freed();
    }

    fn control_step(&mut self, script: &mut Unstructured) -> Result<()> {
        match script.choose_index(16)? {
            _ if self.connections.len() + self.others.len() > 200 => self.others.clear(),
            0 => self
                .connections
                .push(self.daemon.connect(script.choose(&[APPS_SOCKET, RETURN_SOCKET])?)),
            1 => drop(self.connections.swap_remove(script.choose_index(self.connections.len())?)),
            2 => drop(self.others.swap_remove(script.choose_index(self.others.len())?)),
            3 => self.command(script)?,
            4 => {
                let (settings, length) = (MemfdFlags::CLOEXEC, script.choose_index(200)?);
                let settings = rustix::fs::memfd_create("settings", settings).unwrap();
                rustix::io::write(&settings, script.bytes(length)?).unwrap();
                self.others.push(settings);
            }
            5..8 => {
                // Send a request as if on a token. The reply goes to a socket that is passed with
                // the request.
                let (token, (ours, theirs)) =
                    (script.choose(&self.others)?, control::pair().unwrap());
                let answers = script.ratio(7, 8)?.then(|| theirs.as_fd());
                let _ = control::send(token, &request(script)?, answers.as_slice());
                self.others.push(ours);
            }
            _ => {
                let (connection, request) = (script.choose(&self.connections)?, request(script)?);
                let passed_fd = script.choose(&self.others).ok().map(AsFd::as_fd);
                let passed_fd = passed_fd.filter(|_| script.arbitrary().unwrap_or_default());
                if matches!(request.kind(), Some(Fork | WakeSocket | Refused)) {
                    // These have no answer, and the program makes the new socket.
                    let (ours, theirs) = control::pair().unwrap();
                    let enclosed = script.ratio(7, 8)?.then(|| theirs.as_fd());
                    let _ = control::send(connection, &request, enclosed.as_slice());
                    self.others.push(ours);
                    self.daemon.turn(Duration::ZERO);
                    return Ok(());
                }
                let Some((_, [first, _, third, _])) =
                    self.daemon.call(connection, &request, passed_fd.as_slice())
                else {
                    return Ok(());
                };
                self.others.extend([first, third].into_iter().flatten());
            }
        }
        Ok(())
    }

    fn shared_memory_step(&mut self, script: &mut Unstructured) -> Result<()> {
        let offset_of = |slot: &Slot| (&raw const *slot).addr() - (&raw const *self.segment).addr();
        let file_size = rustix::fs::fstat(&self.file).unwrap().st_size as usize;
        let (id, word) = (slot(script)?, usize::from(script.arbitrary::<u8>()?) * 4);
        let offset = match script.choose_index(12)? {
            0..3 => return self.command(script),
            3 => {
                self.daemon.turn(Duration::from_millis((word * word / 100) as u64));
                return Ok(());
            }
            // The states and links of the chunks, which are the last four arrays of the header.
            4 | 5 => {
                let array = &raw const self.segment.subnets;
                let states = array.addr() - (&raw const *self.segment).addr()
                    + size_of_val(&self.segment.subnets);
                let direction = script.choose_index(2)? * (CHUNKS / 8 + 2 * CHUNKS * 4);
                let chunk =
                    script.choose(&[ACCEPT_CHUNKS.start, DATA_CHUNKS.start])? + word / 4 % 16;
                states.next_multiple_of(64)
                    + direction
                    + CHUNKS / 8
                    + (script.choose_index(2)? * CHUNKS + chunk) * 4
            }
            // The headers of datagrams. The file ends with the send chunks and the receive chunks.
            6 => {
                file_size - (2 * CHUNKS - DATA_CHUNKS.start - id.index()) * (CHUNK_SIZE + 64)
                    + word % 64
            }
            7 => match script.choose_index(4)? {
                0 => word * 8,
                1 => script.choose_index(size_of::<Header>())?,
                2 => {
                    (&raw const *self.segment.tally(id).unwrap()).addr()
                        - (&raw const *self.segment).addr()
                }
                _ => {
                    (&raw const *self.segment.holds(1)).addr() - (&raw const *self.segment).addr()
                        + word
                }
            },
            8 => offset_of(self.segment.slot(id)) + word % size_of::<Slot>(),
            // The cursors and requests.
            _ => offset_of(self.segment.slot(id)) + word % 128,
        };
        let value: u32 = match script.choose_index(4)? {
            0 => script.arbitrary()?,
            1 => script.arbitrary::<u16>()?.into(),
            2 => *script.choose(&[1 << 14, 512, 513, 1 << 16, 1 << 26, 1 << 31, u32::MAX])?,
            _ => script.int_in_range(0..=7)?,
        };
        rustix::io::pwrite(&self.file, value.as_bytes(), offset as u64).unwrap();
        self.notify(id);
        Ok(())
    }

    /// Issues a well-formed command, so that sessions reach the listening and connected states.
    fn command(&mut self, script: &mut Unstructured) -> Result<()> {
        let id = slot(script)?;
        let slot = self.segment.slot(id);
        slot.argument.store(script.choose(&ADDRESSES)?.parse().unwrap());
        slot.own.kind.store(script.choose_index(4)? as u32 / 3, Relaxed);
        slot.app.backlog.store(2, Relaxed);
        slot.app.command.store(script.int_in_range(1..=6)?, Relaxed);
        slot.app.commands_issued.fetch_add(1, Relaxed);
        self.notify(id);
        Ok(())
    }

    fn notify(&mut self, id: SlotId) {
        self.segment.inbox(0).unwrap().post(id.index(), || ());
        (0..2).for_each(|_| self.daemon.turn(Duration::ZERO));
    }
}

fn request(script: &mut Unstructured) -> Result<Request> {
    let mut request = Request::new(RequestKind::Attach);
    request.as_mut_bytes()[4] = script.int_in_range(0..=13)?;
    request.slot = slot(script)?.index() as u32;
    if script.ratio(1, 16)? {
        let at = script.choose_index(size_of::<Request>() - size_of::<Name>() + 2)?;
        request.as_mut_bytes()[at] = script.arbitrary()?;
    }
    Ok(request)
}

/// Random seeds, for the targets that read their input as a list of choices.
pub(crate) fn scripts() -> Vec<Vec<u8>> {
    (0..16).map(|seed| crate::harness::noise(seed, 2000)).collect()
}
