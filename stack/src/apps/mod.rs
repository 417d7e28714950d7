//! The stack's side of the session layer.
//!
//! The [`Door`] is a thread that talks to programs and notices their deaths. [`Apps`] lives on the
//! lcore and moves their sessions along. Neither trusts anything that a program can write.

mod application;
mod commands;
mod door;
mod holders;
mod message;
mod queues;
mod session;
mod signalling;
mod views;

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use crossbeam::channel::{Receiver, Sender};
use fastsock_session::Errno;
use rustix::event::{Timespec, epoll};

use self::application::Application;
pub use self::door::Door;
use self::message::{Answer, Change, Message};
pub use self::views::{AppView, HostView, PortView, SessionView};
use crate::seam::Sockets;

/// Lets programs attach at `socket`: root, the daemon's own user and the members of `group`.
pub fn serve(socket: &Path, hosts: Vec<HostView>, group: Option<u32>) -> io::Result<(Door, Apps)> {
    let (message_sender, messages) = crossbeam::channel::bounded(1);
    let (answers, answer_receiver) = crossbeam::channel::bounded(1);
    let names = hosts.iter().map(|host| host.name.clone()).collect();
    let doorbells = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    let knock = message::doorbell()?;
    watch(&doorbells, &knock)?;
    let door = Door::open(socket, hosts, group, (message_sender, knock, answer_receiver))?;
    let (applications, counters) = (Vec::new(), Counters::default());
    Ok((door, Apps { applications, names, messages, answers, doorbells, counters }))
}

/// Edge-triggered, so that the daemon never has to read a descriptor that a program shares.
fn watch(doorbells: &OwnedFd, doorbell: &OwnedFd) -> Result<(), Errno> {
    let edges = epoll::EventFlags::IN | epoll::EventFlags::ET;
    epoll::add(doorbells, doorbell, epoll::EventData::new_u64(0), edges)
}

#[derive(Default)]
struct Counters {
    sessions_exhausted: u64,
    receive_memory_exhausted: u64,
    corrupt_datagram_queue: u64,
    written_without_shim: u64,
}

pub struct Apps {
    applications: Vec<Option<Box<Application>>>,
    /// Of the hosts.
    names: Vec<String>,
    messages: Receiver<Message>,
    answers: Sender<Answer>,
    doorbells: OwnedFd,
    counters: Counters,
}

impl Apps {
    /// Acts on what programs have asked for. Returns whether there was anything.
    pub fn poll(&mut self, hosts: &mut [impl Sockets]) -> bool {
        // Taken first, so that all that a program did before it sent this is acted on before it.
        let message = if self.messages.is_empty() { None } else { self.messages.try_recv().ok() };
        let mut worked = message.is_some();
        for application in self.applications.iter_mut().flatten() {
            worked |= application.poll(&mut hosts[application.host]);
        }
        if let Some(message) = message {
            let answer = self.handle(message, hosts);
            let _ = self.answers.try_send(answer);
        }
        worked
    }

    /// Tells programs what has changed, once for the whole pass.
    pub fn flush(&mut self) {
        for place in &mut self.applications {
            let Some(application) = place else { continue };
            application.flush();
            if application.is_over() {
                let _ = epoll::delete(&self.doorbells, &application.doorbell);
                *place = None;
            }
        }
        while self.applications.pop_if(|place| place.is_none()).is_some() {}
    }

    /// Returns whether the lcore may sleep until `wake_fd` is readable. Call `woke` either way.
    pub fn prepare_sleep(&mut self) -> bool {
        self.live().all(|app| app.has_ended || app.segment.attention.prepare_sleep())
            && self.messages.is_empty()
    }

    pub fn wake_fd(&self) -> BorrowedFd<'_> {
        self.doorbells.as_fd()
    }

    pub fn woke(&mut self) {
        for application in self.live() {
            application.segment.attention.alarm.ring();
        }
        let events = &mut [MaybeUninit::uninit(); 64];
        let _ = epoll::wait(&self.doorbells, events, Some(&Timespec::default()));
    }

    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("app_sessions_exhausted", self.counters.sessions_exhausted),
            ("app_receive_memory_exhausted", self.counters.receive_memory_exhausted),
            ("app_corrupt_datagram_queue", self.counters.corrupt_datagram_queue),
            ("app_written_without_shim", self.counters.written_without_shim),
        ]
    }

    fn live(&self) -> impl Iterator<Item = &Application> {
        self.applications.iter().flatten().map(Box::as_ref)
    }

    fn handle(&mut self, message: Message, hosts: &mut [impl Sockets]) -> Answer {
        match message {
            Message::Settle => Ok(0),
            Message::Start(start) => {
                let vacancy = self.applications.iter().position(Option::is_none);
                let index = vacancy.unwrap_or(self.applications.len());
                if index >= session::MAX_APPLICATIONS {
                    return Err(Errno::USERS);
                }
                watch(&self.doorbells, &start.doorbell)?;
                self.applications.resize_with(self.applications.len().max(index + 1), || None);
                self.applications[index] = Some(Box::new(Application::new(index, start)));
                Ok(index as u32)
            }
            Message::Change(index, change) => {
                let place = self.applications.get_mut(index).and_then(Option::as_mut);
                let application = place.ok_or(Errno::SRCH)?;
                self.counters.written_without_shim += u64::from(matches!(change, Change::Spoil(_)));
                application.apply(change, &mut hosts[application.host])
            }
        }
    }
}
