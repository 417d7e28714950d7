//! A process's side of its control connection. No request waits for the daemon without a limit.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::net::RecvFlags;

use super::stall::{self, ANSWER_TIMEOUT, BRIEF_WAIT};
use super::timespec;
use crate::control::{self, Fds, Reply, Request, RequestKind};
use crate::hidden_fd::HiddenFd;
use crate::shared::{Lock, Owner};
use crate::{Errno, seccomp};

#[derive(Default)]
pub(super) struct ControlConnection {
    socket: HiddenFd,
    /// Held from a request until its reply, so that threads do not take each other's replies. The
    /// child of a fork takes it over from its parent's threads.
    lock: Lock,
    last_serial: AtomicU32,
    /// How many seconds the last request waited in vain, or 0 if it was answered.
    waited_in_vain: AtomicU32,
    /// The last message found no room, even after a wait.
    is_backed_up: AtomicBool,
}

impl ControlConnection {
    pub(super) fn open(&self, socket: OwnedFd) -> Result<(), Errno> {
        self.waited_in_vain.store(0, Relaxed);
        self.is_backed_up.store(false, Relaxed);
        // The kernel grants what `net.core.wmem_max` allows: room for some 500 messages by default.
        let _ =
            seccomp::check(libc::SYS_setsockopt, &[0, libc::SOL_SOCKET as _, libc::SO_SNDBUF as _])
                .and_then(|()| rustix::net::sockopt::set_socket_send_buffer_size(&socket, 4 << 20));
        self.socket.set(socket)
    }

    pub(super) fn close(&self) {
        self.socket.close();
    }

    pub(super) fn has_hung_up(&self) -> bool {
        self.socket.get().is_none_or(|it| is_ready(it, PollFlags::empty(), Duration::ZERO))
    }

    /// Sends a message that has no answer. Some hundreds of these can wait for a stopped daemon.
    pub(super) fn tell(&self, request: &Request, fds: &[BorrowedFd]) -> Result<(), Errno> {
        let socket = self.socket.get().ok_or(Errno::NETDOWN)?;
        let patience = if self.is_backed_up.load(Relaxed) { Duration::ZERO } else { BRIEF_WAIT };
        let sent = send_within(socket.as_fd(), request, fds, patience);
        self.is_backed_up.store(sent == Err(Errno::TIMEDOUT), Relaxed);
        sent
    }

    /// Sends a request, and waits for its answer for as long as `patience`. A daemon that has let
    /// such a wait pass is not waited for again until it has answered.
    pub(super) fn ask(
        &self,
        me: Owner,
        (request, fds): (&Request, &[BorrowedFd]),
        patience: Duration,
    ) -> Result<(u32, Fds), Errno> {
        let began = Instant::now();
        let _lock = self.lock.wait(me, &|holder| holder == me, &mut |_| began.elapsed() > patience);
        let socket = _lock.as_ref().and(self.socket.get()).ok_or(Errno::TIMEDOUT)?;
        let seconds = patience.as_secs() as u32;
        if self.waited_in_vain.load(Relaxed) >= seconds
            && !is_ready(&socket, PollFlags::IN, Duration::ZERO)
        {
            return Err(Errno::TIMEDOUT);
        }
        let mut request = *request;
        request.serial = self.last_serial.fetch_add(1, Relaxed);
        self.tell(&request, fds)?;
        let answer = loop {
            match receive_within(socket.as_fd(), began, patience) {
                Ok((reply, _)) if reply.serial != request.serial => {}
                // A late answer to an earlier request was in the way, and has now been read.
                Ok((reply, _)) if reply.result() == Err(Errno::BUSY) => self.tell(&request, fds)?,
                answer => break answer,
            }
        };
        let has_timed_out = matches!(answer, Err(Errno::TIMEDOUT));
        self.waited_in_vain.store(if has_timed_out { seconds } else { 0 }, Relaxed);
        answer.and_then(|(reply, fds)| Ok((reply.result()?, fds)))
    }
}

fn is_ready(socket: impl AsFd, events: PollFlags, timeout: Duration) -> bool {
    rustix::event::poll(&mut [PollFd::new(&socket, events)], Some(&timespec(timeout))) == Ok(1)
}

fn send_within(
    socket: BorrowedFd,
    request: &Request,
    fds: &[BorrowedFd],
    patience: Duration,
) -> Result<(), Errno> {
    let began = Instant::now();
    loop {
        match control::send(socket, request, fds) {
            Err(Errno::AGAIN) => {
                _ = is_ready(socket, PollFlags::OUT, stall::next_wait(began, patience)?)
            }
            sent => return sent,
        }
    }
}

/// Receives a reply, unless `patience` has passed since `began`.
pub(super) fn receive_within(
    socket: BorrowedFd,
    began: Instant,
    patience: Duration,
) -> Result<(Reply, Fds), Errno> {
    loop {
        match control::receive(socket, RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN) => {
                _ = is_ready(socket, PollFlags::IN, stall::next_wait(began, patience)?)
            }
            received => return received,
        }
    }
}

/// Sends a request over a token, and returns a new socket on which the reply will arrive. The token
/// cannot carry the reply, because many processes may hold it.
pub(super) fn request_over_token(token: BorrowedFd, kind: RequestKind) -> Result<OwnedFd, Errno> {
    let (ours, theirs) = control::pair()?;
    send_within(token, &Request::new(kind), &[theirs.as_fd()], ANSWER_TIMEOUT).map(|()| ours)
}
