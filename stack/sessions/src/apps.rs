//! All applications as one lcore sees them: what the lcore's loop calls in each turn, and before
//! and after it sleeps.
//!
//! A turn looks only at the *active* applications. The others are *parked*: their inboxes stay armed,
//! so that they cost nothing until they ring their doorbells or a packet comes for them.

use std::collections::VecDeque;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use crossbeam::channel::{Receiver, Sender};
use fastsock_protocols::boundary::sessions::{Event, Sockets};
use fastsock_protocols::util::time::Instant;
use rustix::event::{Timespec, epoll};

use crate::application::Application;
use crate::deferred_connects::DeferredConnects;
use crate::lcore_shard::{Eviction, LcoreShard};
use crate::message::{Answer, Change, Message, Start};
use crate::reclaim;
use crate::timed_work::Reclaim;

/// Up to this many applications stay active however idle they are. A parked one pays a system call
/// for its next request, and a busy lcore pays one to hear of it.
const ALWAYS_ACTIVE: usize = 8;
/// How long one of the others must be idle before it is parked.
const PARK_AFTER: Duration = Duration::from_millis(1);
/// How often a busy lcore looks at the doorbells of the parked applications.
const DOORBELL_INTERVAL: Duration = Duration::from_micros(50);
const RECLAIM_STEPS_PER_TURN: usize = 8;

#[derive(Default)]
pub(crate) struct Counters {
    pub receive_memory_exhausted: u64,
    pub corrupt_datagram_queue: u64,
    written_without_shim: u64,
}

/// An lcore's channels to the rest of the session server.
pub(crate) struct Channels {
    pub messages: Receiver<Message>,
    pub answers: Sender<Answer>,
    pub evictions: Receiver<Eviction>,
    pub reclaimer: Sender<reclaim::Job>,
}

/// One lcore's share of the session layer.
pub struct Apps {
    pub(crate) shard: Arc<LcoreShard>,
    /// Indexed by [`Application::index`].
    pub(crate) applications: Vec<Option<Box<Application>>>,
    /// The indices of the active applications.
    pub(crate) active: Vec<usize>,
    application_count: usize,
    pub(crate) host_names: Vec<String>,
    channels: Channels,
    /// A message that waits until the requests that came before it have been served.
    message: Option<Message>,
    /// An epoll set of the applications' doorbells.
    doorbells: OwnedFd,
    doorbells_due: Instant,
    /// The applications whose memory is to be reclaimed, and when, earliest first.
    reclaims: VecDeque<(Instant, usize)>,
    pub(crate) deferred_connects: DeferredConnects,
    pub(crate) counters: Counters,
}

impl Apps {
    pub(crate) fn new(
        shard: LcoreShard,
        host_names: Vec<String>,
        channels: Channels,
    ) -> io::Result<Self> {
        Ok(Self {
            shard: Arc::new(shard),
            applications: Vec::new(),
            active: Vec::new(),
            application_count: 0,
            host_names,
            channels,
            message: None,
            doorbells: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            doorbells_due: Instant::ZERO,
            reclaims: VecDeque::new(),
            deferred_connects: DeferredConnects::default(),
            counters: Counters::default(),
        })
    }

    /// Acts on what programs have asked for. Returns whether there was anything. All lcores must
    /// take `now` from one clock.
    pub fn poll(&mut self, now: Instant, hosts: &mut [impl Sockets]) -> bool {
        self.shard.set_time(now);
        if self.message.is_none() && !self.channels.messages.is_empty() {
            self.take_message();
        } else if self.active.len() < self.application_count && now >= self.doorbells_due {
            self.answer_doorbells();
        }
        let mut worked = self.message.is_some();
        if !self.channels.evictions.is_empty() {
            self.evict(hosts);
            worked = true;
        }
        for _ in 0..RECLAIM_STEPS_PER_TURN {
            let Some((due, index)) = self.reclaims.pop_front_if(|(due, _)| *due <= now) else {
                break;
            };
            self.reclaim(due, index);
        }
        let mut is_message_due = true;
        for &index in &self.active {
            let Some(application) = &mut self.applications[index] else { continue };
            worked |= application.poll(now, &mut hosts[application.host]);
            is_message_due &= application.served_before_message == 0;
        }
        if let Some(message) = self.message.take_if(|_| is_message_due) {
            let answer = self.handle(message, hosts);
            let _ = self.channels.answers.try_send(answer);
        }
        worked
    }

    /// Tells programs what has changed, once for the whole turn. `is_saturated` says that the lcore
    /// has no time to spare.
    pub fn flush(&mut self, is_saturated: bool) {
        while let Some(tag) = self.deferred_connects.next_due() {
            self.apply_event(tag, Event::Connected);
        }
        let (now, mut position) = (self.shard.now(), 0);
        while let Some(&index) = self.active.get(position) {
            let may_park = self.active.len() > ALWAYS_ACTIVE;
            let Some(application) = &mut self.applications[index] else { break };
            if application.has_changes() {
                application.busy_at = now;
                application.flush(is_saturated);
            }
            if application.busy_at == now && matches!(application.reclaim, Reclaim::Idle) {
                application.reclaim = Reclaim::Scheduled;
                self.reclaims.push_back((reclaim::next_due(now), index));
            }
            if application.is_finished() {
                self.active.swap_remove(position);
                self.remove(index);
            } else if may_park && application.busy_at + PARK_AFTER <= now && application.park() {
                self.active.swap_remove(position);
            } else {
                position += 1;
            }
        }
    }

    /// Returns whether the lcore may sleep until `wake_fd` or its own doorbell is readable. Call it
    /// inside `Doorbell::prepare_sleep`, and call [`Self::end_sleep`] either way.
    pub fn prepare_sleep(&mut self) -> bool {
        self.active().all(Application::prepare_sleep)
            && self.message.is_none()
            && self.channels.messages.is_empty()
            && self.channels.evictions.is_empty()
            && self.deferred_connects.is_empty()
    }

    /// When the lcore must poll again, even if nothing wakes it.
    pub fn next_deadline(&self) -> Option<Instant> {
        let retries = self.active().filter_map(|application| application.retries.due);
        retries.chain(self.reclaims.front().map(|&(due, _)| due)).min()
    }

    /// A descriptor that is readable once a program has rung its doorbell.
    pub fn wake_fd(&self) -> BorrowedFd<'_> {
        self.doorbells.as_fd()
    }

    /// Disarms the active inboxes, and consumes the doorbells' events.
    pub fn end_sleep(&mut self) {
        self.active().for_each(|application| _ = application.inbox().sleep_flag.ring());
        self.answer_doorbells();
    }

    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("app_send_memory_exhausted", self.shard.send_memory_exhausted.get()),
            ("app_low_port_denied", self.shard.low_port_denied.get()),
            ("app_receive_memory_exhausted", self.counters.receive_memory_exhausted),
            ("app_corrupt_datagram_queue", self.counters.corrupt_datagram_queue),
            ("app_written_without_shim", self.counters.written_without_shim),
        ]
    }

    /// The number of applications that each turn looks at.
    pub fn active_count(&self) -> usize {
        self.active.len()
    }

    /// The application with this index, which becomes active.
    #[inline]
    pub(crate) fn activate(&mut self, index: usize) -> Option<&mut Application> {
        let application = self.applications.get_mut(index)?.as_deref_mut()?;
        application.activate(&mut self.active);
        Some(application)
    }

    fn active(&self) -> impl Iterator<Item = &Application> {
        self.active.iter().filter_map(|&index| self.applications[index].as_deref())
    }

    fn answer_doorbells(&mut self) {
        self.doorbells_due = self.shard.now() + DOORBELL_INTERVAL;
        let space = &mut [MaybeUninit::uninit(); 64];
        // A program can ring without end, but each round of full batches hears every other too.
        for _ in 0..=self.application_count / space.len() {
            let Ok((events, rest)) =
                epoll::wait(&self.doorbells, &mut *space, Some(&Timespec::default()))
            else {
                return;
            };
            events.iter().for_each(|event| _ = self.activate(event.data.u64() as usize));
            if !rest.is_empty() {
                return;
            }
        }
    }

    /// Everything that programs did before they caused the message must be acted on before it is.
    fn take_message(&mut self) {
        self.message = self.channels.messages.try_recv().ok();
        if let Some(Message::Change(index, _)) = self.message {
            self.activate(index);
        }
        if self.active.len() < self.application_count {
            self.answer_doorbells();
        }
        for &index in &self.active {
            self.applications[index].iter_mut().for_each(|it| it.serve_requests_before_message());
        }
    }

    /// Takes one step with an application that is due.
    fn reclaim(&mut self, due: Instant, index: usize) {
        let Some(Some(application)) = self.applications.get_mut(index) else { return };
        if !matches!(application.reclaim, Reclaim::Running { .. }) && !application.begin_reclaim() {
            return;
        }
        application.activate(&mut self.active);
        match application.continue_reclaim() {
            None => self.reclaims.push_front((due, index)),
            Some(job) => {
                let _ = self.channels.reclaimer.send(job);
                application.reclaim = Reclaim::Scheduled;
                self.reclaims.push_back((reclaim::next_due(self.shard.now()), index));
            }
        }
    }

    fn evict(&mut self, hosts: &mut [impl Sockets]) {
        while let Ok(eviction) = self.channels.evictions.try_recv() {
            if let Some(application) = self.activate(eviction.application) {
                application.evict(eviction, &mut hosts[application.host]);
            }
        }
    }

    fn handle(&mut self, message: Message, hosts: &mut [impl Sockets]) -> Answer {
        match message {
            Message::Settle => Ok(()),
            Message::Start(start) => self.add(start),
            Message::Change(index, change) => {
                self.counters.written_without_shim +=
                    u64::from(matches!(change, Change::RawWrite(_)));
                let application = self.activate(index).ok_or(fastsock_session::Errno::SRCH)?;
                application.apply(change, &mut hosts[application.host])
            }
        }
    }

    fn add(&mut self, start: Start) -> Answer {
        // The doorbell is edge-triggered, so that the daemon never has to read a descriptor that a
        // program shares.
        let (index, edges) = (start.index, epoll::EventFlags::IN | epoll::EventFlags::ET);
        epoll::add(
            &self.doorbells,
            &start.doorbell,
            epoll::EventData::new_u64(index as u64),
            edges,
        )?;
        self.applications.resize_with(self.applications.len().max(index + 1), || None);
        self.applications[index] = Some(Box::new(Application::new(self.shard.clone(), start)));
        self.application_count += 1;
        self.activate(index);
        Ok(())
    }

    fn remove(&mut self, index: usize) {
        let Some(application) = self.applications[index].take() else { return };
        self.application_count -= 1;
        self.shard.lingering_bytes.add(-application.lingering_bytes);
        self.reclaims.retain(|&(_, scheduled)| scheduled != index);
        let _ = epoll::delete(&self.doorbells, &application.doorbell);
        let segment = application.segment.clone();
        drop(application);
        let _ = self.channels.reclaimer.send(reclaim::Job { segment, pool: None });
    }
}
