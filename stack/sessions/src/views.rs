//! What `fastsock show` reports about applications and their sessions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use fastsock_protocols::boundary::sessions::Tag;
use fastsock_session::shared::{CHUNK_SIZE, KernelReason, Notice, status};
use foldhash::HashMap;
use serde::Serialize;

use crate::accept_queues::AcceptQueueView;
use crate::application::Application;
use crate::apps::Apps;
use crate::session::TagParts;

pub struct SessionView {
    /// One of the processes that hold the session, or 0 if none does.
    pub pid: u32,
    pub program: String,
    pub rx_queued: usize,
    pub tx_queued: usize,
    /// `None` for all but listeners.
    pub accept_queue: Option<AcceptQueueView>,
}

/// An application: a process and its forks.
#[derive(Serialize)]
pub struct AppView {
    #[serde(skip)]
    index: usize,
    pub pids: Vec<u32>,
    pub program: String,
    pub host: String,
    /// The number of sessions that are open now.
    pub sessions: usize,
    /// The number of sockets opened on the stack since the application attached. The kernel's
    /// counts below cover the same time.
    pub on_stack: u64,
    pub in_kernel: u64,
    pub kernel_reasons: BTreeMap<&'static str, u64>,
    /// How often each socket option has been refused.
    pub refused_options: BTreeMap<String, u32>,
    /// What the application has been told of its sockets in the kernel.
    pub notices: Vec<String>,
    pub buffer_bytes: usize,
}

impl AppView {
    /// Adds up what the lcores say of each application.
    pub fn combine(parts: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut whole: BTreeMap<usize, Self> = BTreeMap::new();
        for part in parts {
            if let Some(view) = whole.get_mut(&part.index) {
                view.sessions += part.sessions;
                view.on_stack += part.on_stack;
                view.buffer_bytes += part.buffer_bytes;
            } else {
                whole.insert(part.index, part);
            }
        }
        whole.into_values().collect()
    }
}

impl Apps {
    pub fn describe(&self, tag: Tag) -> Option<SessionView> {
        let ((application, holder), id) = (self.holder_of(tag)?, TagParts::from(tag).id);
        let is_listening = application.sessions[id.index()].status & status::LISTENING != 0;
        let accept_queue = || application.accept_queues.lock().view(&application.segment, id);
        Some(SessionView {
            pid: holder.map_or(0, |process| application.pid(process)),
            program: application.program_of(holder),
            rx_queued: if is_listening { 0 } else { application.receive_fifo(id).len() },
            tx_queued: application.send_fifo(id).len(),
            accept_queue: is_listening.then(accept_queue).flatten(),
        })
    }

    /// A test of whether a session's program is one of `names`. It looks each process up once.
    pub fn program_matcher(&self, names: &BTreeSet<String>) -> impl FnMut(Tag) -> bool {
        let mut known = HashMap::default();
        move |tag| {
            self.holder_of(tag).is_some_and(|(application, holder)| {
                let is_named = || names.contains(&application.program_of(holder));
                *known.entry((application.index, holder)).or_insert_with(is_named)
            })
        }
    }

    /// A session's application, and one of the processes that hold the session.
    fn holder_of(&self, tag: Tag) -> Option<(&Application, Option<usize>)> {
        // An embedded application's tag has an index past the last application, and so gives
        // `None`.
        let TagParts { application, id, .. } = tag.into();
        let application = self.applications.get(application)?.as_deref()?;
        let session = application.sessions.get(id.index())?;
        Some((application, application.segment.holder(id, session.holder.into())))
    }

    pub fn list(&self) -> Vec<AppView> {
        self.applications
            .iter()
            .flatten()
            .map(|application| application.view(&self.host_names[application.host]))
            .collect()
    }
}

impl Application {
    fn program_of(&self, process: Option<usize>) -> String {
        let program = process.and_then(|index| self.processes.program(index));
        program.unwrap_or_else(|| self.program.clone())
    }

    fn pid(&self, process: usize) -> u32 {
        self.segment.holds(process).pid.load(Relaxed)
    }

    fn view(&self, host: &str) -> AppView {
        let segment = &self.segment;
        let reasons = KernelReason::ALL.iter().map(|reason| reason.name());
        let counts = reasons.zip(&segment.kernel_sockets);
        let kernel_reasons: BTreeMap<_, _> = counts
            .chain([("wildcard_listener", &segment.kernel_half_uses)])
            .map(|(reason, count)| (reason, count.load(Relaxed)))
            .filter(|&(_, count)| count > 0)
            .collect();
        let (mut refused_options, mut notices) = (BTreeMap::new(), Vec::new());
        for (notice, count) in segment.notices.iter() {
            match notice {
                Notice::RefusedOption(name) => _ = refused_options.insert(name.to_string(), count),
                _ => notices.push(notice.to_string()),
            }
        }
        // Only the first lcore's view of what is common to all of them is used.
        let processes = if self.shard.index == 0 { self.processes.indices() } else { Vec::new() };
        let program = processes.first().and_then(|&first| self.processes.program(first));
        let sending = if self.shard.index == 0 { self.send_pool().resident() } else { 0 };
        let chunks = self.receive_pool().resident() + sending;
        AppView {
            index: self.index,
            pids: processes.iter().map(|&process| self.pid(process)).collect(),
            program: program.unwrap_or_else(|| self.program.clone()),
            host: host.into(),
            sessions: self.session_count,
            on_stack: self.total_sockets,
            in_kernel: kernel_reasons.values().fold(0, |sum, &n| u64::saturating_add(sum, n)),
            kernel_reasons,
            refused_options,
            notices,
            buffer_bytes: chunks * CHUNK_SIZE,
        }
    }
}
