//! Who holds a session: processes, which attach, fork or join, and tokens. A session closes when
//! its last holder is gone.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use fastsock_protocols::boundary::sessions::Sockets;
use fastsock_session::Errno;
use fastsock_session::shared::{
    CHUNK_SIZE, MAX_PROCESSES, MAX_SLOTS, MAX_WAKE_SOCKETS, Owner, SlotId,
};

use crate::application::{Application, Process};
use crate::lcore_shard::MIN_LINGERING_BYTES;
use crate::message::{Answer, Change};
use crate::session::Phase;

/// The index of an empty entry. One is added if there is none and `limit` allows.
fn free_index<T>(places: &mut Vec<Option<T>>, limit: usize) -> Option<usize> {
    places.iter().position(Option::is_none).or_else(|| {
        (places.len() < limit).then(|| {
            places.push(None);
            places.len() - 1
        })
    })
}

impl Application {
    /// Acts on a change that the control server reports.
    pub(crate) fn apply(&mut self, change: Change, host: &mut impl Sockets) -> Answer {
        match change {
            Change::AddProcess(program) => return self.add_process(program).map(|owner| owner.0),
            Change::Pause => self.is_paused = true,
            Change::Fork(parent) => return self.fork(parent).map(|child| child.0),
            Change::WakeSocket(owner, socket) => {
                let number =
                    free_index(&mut self.wake_sockets, MAX_WAKE_SOCKETS).ok_or(Errno::NOSPC)?;
                self.wake_sockets[number] = Some((owner, socket));
                return Ok(number as u32);
            }
            Change::ProcessExit(owner) => self.reap(owner, host),
            Change::AddToken(owner, id) => {
                let is_gone = self.session(id).phase.is_gone(id);
                if is_gone || !self.segment.held[owner.index()].contains(id.index()) {
                    return Err(Errno::BADF);
                }
                let session = self.session(id);
                (session.phase, session.tokens) = (Phase::Open, session.tokens + 1);
            }
            Change::RemoveToken(id) => {
                self.session(id).tokens = self.session(id).tokens.saturating_sub(1);
                self.serve_session(id, true, host);
            }
            Change::RawWrite(id) if self.session(id).is_udp => {}
            Change::RawWrite(id) => self.reset(id, host),
            Change::End => self.end(host),
        }
        Ok(0)
    }

    #[inline]
    pub(crate) fn is_held(&mut self, id: SlotId) -> bool {
        let holder = self.holder(id).map(|process| process.owner.index() as u16);
        let session = &mut self.sessions[id.index()];
        session.holder = holder.unwrap_or(session.holder);
        holder.is_some() || session.tokens > 0
    }

    /// One of the processes that hold the session. The last known holder is tried first.
    pub(crate) fn holder(&self, id: SlotId) -> Option<&Process> {
        let likely = self.processes.get(usize::from(self.sessions.get(id.index())?.holder));
        let mut candidates = likely.into_iter().chain(&self.processes).flatten();
        candidates.find(|process| self.segment.held[process.owner.index()].contains(id.index()))
    }

    fn add_process(&mut self, program: String) -> Result<Owner, Errno> {
        let index = free_index(&mut self.processes, MAX_PROCESSES).ok_or(Errno::USERS)?;
        self.process_serial = self.process_serial.wrapping_add(1);
        let owner = Owner::new(index, self.process_serial);
        self.processes[index] = Some(Process { owner, program });
        self.segment.processes[index].pid.store(0, Relaxed);
        self.segment.processes[index].owner.store(owner.0, Release);
        Ok(owner)
    }

    /// Adds a child that holds all of its parent's sessions. No session may close between reading
    /// the parent's bit and setting the child's, so the first lcore copies while the others are
    /// paused.
    fn fork(&mut self, parent: Owner) -> Result<Owner, Errno> {
        self.is_paused = false;
        let process = self.processes.get(parent.index()).and_then(Option::as_ref);
        let child = self.add_process(process.ok_or(Errno::SRCH)?.program.clone())?;
        if self.shard.index == 0 {
            let held = &self.segment.held;
            held[parent.index()].for_each(MAX_SLOTS, |index| {
                held[child.index()].insert(index);
            });
        }
        Ok(child)
    }

    /// Ends the application. No holder is left, so a socket that is still open was asked for by a
    /// corrupt slot.
    fn end(&mut self, host: &mut impl Sockets) {
        if !std::mem::replace(&mut self.has_ended, true) {
            let chunks = self.pool.chunks_touched() + self.segment.send_pool.chunks_touched();
            self.lingering_bytes = MIN_LINGERING_BYTES.max(chunks * CHUNK_SIZE) as i64;
            self.shard.lingering_bytes.add(self.lingering_bytes);
        }
        for id in (0..self.sessions.len()).map(SlotId::new) {
            if self.sessions[id.index()].socket.is_some() {
                self.close(id, host);
            }
        }
    }

    /// Releases everything that a dead process held. It may have died between any two stores, so
    /// every session is checked.
    fn reap(&mut self, owner: Owner, host: &mut impl Sockets) {
        self.processes[owner.index()] = None;
        self.segment.processes[owner.index()].owner.store(0, Release);
        for wake_socket in &mut self.wake_sockets {
            wake_socket.take_if(|(holder, _)| *holder == owner);
        }
        for (index, holder) in self.segment.event_set_owners.iter().enumerate() {
            if holder.load(Acquire) == owner.0 {
                holder.store(0, Release);
                self.segment.event_sets_taken.remove(index);
            }
        }
        let (held, mut was_held) = (&self.segment.held[owner.index()], Vec::new());
        held.for_each(MAX_SLOTS, |index| {
            was_held.extend(Some(SlotId::new(index)).filter(|&id| self.shard.owns(id)));
        });
        was_held.iter().for_each(|id| held.remove(id.index()));
        for id in was_held.into_iter().filter(|id| !id.is_accepted()) {
            let session = self.session(id);
            if session.phase == Phase::Unused {
                session.phase = Phase::Open;
            }
        }
        self.note_accepted();
        for id in (0..self.sessions.len()).map(SlotId::new) {
            if self.shard.owns(id) {
                // An unused slot may have been claimed by a live process that is about to hold it.
                self.serve_session(id, self.sessions[id.index()].phase == Phase::Open, host);
            }
        }
    }
}
