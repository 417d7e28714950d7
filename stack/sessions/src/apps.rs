//! All applications as one lcore sees them: what the lcore's loop calls in each turn, and before
//! and after it sleeps.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{Receiver, Sender};
use fastsock_protocols::boundary::sessions::{Event, Sockets};
use fastsock_session::Errno;
use rustix::event::{Timespec, epoll};

use crate::application::{Application, MEMORY_RETRY_INTERVAL};
use crate::deferred_connects::DeferredConnects;
use crate::lcore_shard::{Eviction, LcoreShard};
use crate::message::{Answer, Change, Message};

/// Adds an application's doorbell to the epoll set. It is edge-triggered, so that the daemon never
/// has to read a descriptor that a program shares.
fn watch(doorbells: &OwnedFd, doorbell: &OwnedFd) -> Result<(), Errno> {
    let edges = epoll::EventFlags::IN | epoll::EventFlags::ET;
    epoll::add(doorbells, doorbell, epoll::EventData::new_u64(0), edges)
}

#[derive(Default)]
pub(crate) struct Counters {
    pub receive_memory_exhausted: u64,
    /// The sends refused in applications that have ended. Live ones keep their own count.
    sends_refused: u64,
    pub corrupt_datagram_queue: u64,
    written_without_shim: u64,
}

/// One lcore's share of the session layer.
pub struct Apps {
    pub(crate) shard: Arc<LcoreShard>,
    /// Indexed by [`Application::index`].
    pub(crate) applications: Vec<Option<Box<Application>>>,
    pub(crate) host_names: Vec<String>,
    messages: Receiver<Message>,
    answers: Sender<Answer>,
    evictions: Receiver<Eviction>,
    /// An epoll set of the applications' doorbells.
    doorbells: OwnedFd,
    pub(crate) deferred_connects: DeferredConnects,
    pub(crate) counters: Counters,
}

impl Apps {
    pub(crate) fn new(
        shard: LcoreShard,
        host_names: Vec<String>,
        messages: Receiver<Message>,
        answers: Sender<Answer>,
        evictions: Receiver<Eviction>,
    ) -> io::Result<Self> {
        Ok(Self {
            shard: Arc::new(shard),
            applications: Vec::new(),
            host_names,
            messages,
            answers,
            evictions,
            doorbells: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            deferred_connects: DeferredConnects::default(),
            counters: Counters::default(),
        })
    }

    /// Acts on what programs have asked for. Returns whether there was anything.
    pub fn poll(&mut self, hosts: &mut [impl Sockets]) -> bool {
        // The message is taken first and handled last, so that everything a program did before it
        // caused the message is acted on before the message is.
        let message = if self.messages.is_empty() { None } else { self.messages.try_recv().ok() };
        let mut worked = message.is_some();
        if !self.evictions.is_empty() {
            self.evict(hosts);
            worked = true;
        }
        for application in self.applications.iter_mut().flatten() {
            worked |= application.poll(message.is_some(), &mut hosts[application.host]);
        }
        if let Some(message) = message {
            let answer = self.handle(message, hosts);
            let _ = self.answers.try_send(answer);
        }
        worked
    }

    /// Tells programs what has changed, once for the whole turn.
    pub fn flush(&mut self) {
        while let Some(tag) = self.deferred_connects.next_due() {
            self.apply_event(tag, Event::Connected);
        }
        for place in &mut self.applications {
            let Some(application) = place else { continue };
            application.flush();
            if application.is_finished() {
                self.shard.lingering_bytes.add(-application.lingering_bytes);
                self.counters.sends_refused += application.sends_refused();
                let _ = epoll::delete(&self.doorbells, &application.doorbell);
                *place = None;
            }
        }
        while self.applications.pop_if(|place| place.is_none()).is_some() {}
    }

    /// Returns whether the lcore may sleep until `wake_fd` or its own doorbell is readable. Call it
    /// inside `Doorbell::prepare_sleep`, and call [`Self::end_sleep`] either way.
    pub fn prepare_sleep(&mut self) -> bool {
        self.live().all(|app| !app.is_served() || !app.has_pending() && app.inbox().prepare_sleep())
            && self.messages.is_empty()
            && self.evictions.is_empty()
            && self.deferred_connects.is_empty()
    }

    /// The longest that the lcore may sleep. There is a limit only while sessions wait for memory.
    pub fn longest_sleep(&self) -> Option<Duration> {
        self.live().any(|app| !app.awaiting_memory.is_empty()).then_some(MEMORY_RETRY_INTERVAL)
    }

    /// A descriptor that is readable once a program has rung its doorbell.
    pub fn wake_fd(&self) -> BorrowedFd<'_> {
        self.doorbells.as_fd()
    }

    /// Disarms the inboxes, and consumes the doorbells' events.
    pub fn end_sleep(&mut self) {
        for application in self.live() {
            application.inbox().sleep_flag.ring();
        }
        let events = &mut [MaybeUninit::uninit(); 64];
        let _ = epoll::wait(&self.doorbells, events, Some(&Timespec::default()));
    }

    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        let sends_refused: u64 = self.live().map(Application::sends_refused).sum();
        vec![
            ("app_send_memory_exhausted", self.counters.sends_refused + sends_refused),
            ("app_sessions_exhausted", self.shard.sessions_exhausted.get()),
            ("app_low_port_denied", self.shard.low_port_denied.get()),
            ("app_receive_memory_exhausted", self.counters.receive_memory_exhausted),
            ("app_corrupt_datagram_queue", self.counters.corrupt_datagram_queue),
            ("app_written_without_shim", self.counters.written_without_shim),
        ]
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = &Application> {
        self.applications.iter().flatten().map(Box::as_ref)
    }

    fn evict(&mut self, hosts: &mut [impl Sockets]) {
        for eviction in self.evictions.try_iter() {
            if let Some(Some(application)) = self.applications.get_mut(eviction.application) {
                application.evict(eviction, &mut hosts[application.host]);
            }
        }
    }

    fn handle(&mut self, message: Message, hosts: &mut [impl Sockets]) -> Answer {
        match message {
            Message::Settle => Ok(0),
            Message::Start(start) => {
                let index = start.index;
                watch(&self.doorbells, &start.doorbell)?;
                self.applications.resize_with(self.applications.len().max(index + 1), || None);
                self.applications[index] =
                    Some(Box::new(Application::new(self.shard.clone(), start)));
                Ok(0)
            }
            Message::Change(index, change) => {
                let place = self.applications.get_mut(index).and_then(Option::as_mut);
                let application = place.ok_or(Errno::SRCH)?;
                self.counters.written_without_shim +=
                    u64::from(matches!(change, Change::RawWrite(_)));
                application.apply(change, &mut hosts[application.host])
            }
        }
    }
}
