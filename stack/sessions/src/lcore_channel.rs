//! A channel to an lcore, which wakes the lcore if it is asleep.
//!
//! The control plane's jobs, the control server's messages and other lcores' evictions each travel
//! on one, and all share the lcore's [`Doorbell`]. The lcore polls the receiver once a turn, and
//! must check it again in [`Doorbell::prepare_sleep`].

use std::sync::Arc;

use crossbeam::channel::{self, Receiver, Sender, TrySendError};
use fastsock_session::doorbell::Doorbell;

pub struct LcoreSender<T> {
    queue: Sender<T>,
    doorbell: Arc<Doorbell>,
}

impl<T> Clone for LcoreSender<T> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), doorbell: self.doorbell.clone() }
    }
}

impl<T> LcoreSender<T> {
    /// Never blocks. It fails if the channel is full or the lcore has gone.
    pub fn send(&self, message: T) -> Result<(), TrySendError<T>> {
        self.queue.try_send(message)?;
        self.doorbell.notify();
        Ok(())
    }
}

pub fn bounded<T>(capacity: usize, doorbell: Arc<Doorbell>) -> (LcoreSender<T>, Receiver<T>) {
    let (queue, receiver) = channel::bounded(capacity);
    (LcoreSender { queue, doorbell }, receiver)
}

pub fn unbounded<T>(doorbell: Arc<Doorbell>) -> (LcoreSender<T>, Receiver<T>) {
    let (queue, receiver) = channel::unbounded();
    (LcoreSender { queue, doorbell }, receiver)
}
