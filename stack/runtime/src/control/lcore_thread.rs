//! The control plane's handle on an lcore's thread, through which it sends jobs.

use std::io;
use std::thread::JoinHandle;

use crossbeam::channel::{self, Receiver};
use fastsock_dpdk::Eal;
use fastsock_session_server::lcore_channel::{self, LcoreSender};

use super::error::StartError;
use crate::dataplane::lcore::{Job, Lcore, LcoreParts};

/// Dropping this stops the lcore.
pub(super) struct LcoreThread {
    pub cpu: usize,
    pub jobs: Jobs,
    thread: Option<JoinHandle<()>>,
}

impl LcoreThread {
    /// The lcore is put together on the pinned thread, so that its memory is near its CPU.
    pub(super) fn start(eal: Eal, cpu: usize, parts: LcoreParts) -> Result<Self, StartError> {
        let (jobs, inbox) = lcore_channel::unbounded(parts.mailboxes[parts.index].doorbell.clone());
        let (pinned, outcome) = channel::bounded(1);
        let thread = std::thread::Builder::new().name("lcore".into()).spawn(move || {
            match eal.become_lcore(cpu) {
                Ok(_guard) => {
                    let lcore = Lcore::new(parts, inbox);
                    _ = pinned.send(Ok(()));
                    lcore.run();
                }
                Err(error) => _ = pinned.send(Err(error)),
            }
        })?;
        outcome.recv().map_err(io::Error::other)??;
        Ok(Self { cpu, jobs: Jobs(jobs), thread: Some(thread) })
    }

    /// Has the lcore run `job` between two turns.
    pub(super) fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Lcore) -> T + Send + 'static,
    ) -> Answer<T> {
        self.jobs.ask(job)
    }
}

/// The way to one lcore. A thread that has a copy must end before the lcore does.
#[derive(Clone)]
pub(super) struct Jobs(LcoreSender<Job>);

impl Jobs {
    pub(super) fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Lcore) -> T + Send + 'static,
    ) -> Answer<T> {
        let (reply, answer) = channel::bounded(1);
        _ = self.0.send(Box::new(move |lcore| _ = reply.send(job(lcore))));
        Answer(answer)
    }
}

impl Drop for LcoreThread {
    fn drop(&mut self) {
        _ = self.jobs.0.send(Box::new(Lcore::stop));
        self.thread.take().map(JoinHandle::join);
    }
}

/// The result of a job, once the lcore has run it.
pub(super) struct Answer<T>(Receiver<T>);

impl<T> Answer<T> {
    pub(super) fn wait(self) -> T {
        self.0.recv().expect("the lcore runs until the stack is dropped")
    }
}
