//! A process's connection to the daemon: its application's shared segment, and its own control
//! connection.

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::net::RecvFlags;
use rustix::net::sockopt::{self, Timeout};

use super::discovery::{ATTACH_TIMEOUT, AttachError, find_daemon};
use super::hidden_fd::HiddenFd;
use super::reconnect::Reconnect;
use super::socket::Handles;
use super::wake_sockets::WakeSockets;
use super::{Socket, lock};
use crate::control::{self, AttachReply, Fds, Name, Prefix, Reply, Request, RequestKind};
use crate::runtime_dir::{self, APPS_SOCKET, RETURN_SOCKET};
use crate::shared::{
    KernelReason, LAYOUT_VERSION, Lock, LockGuard, MAX_LCORES, Owner, Segment, SlotId,
};
use crate::{Errno, Protocol};

/// How often a program that never sleeps checks that the daemon is still running.
const LIVENESS_INTERVAL_MS: i64 = 100;

/// The program that a session is being handed to.
#[derive(Clone, Copy)]
pub enum Recipient {
    Child,
    /// The process at the other end of a Unix socket.
    Peer,
}

/// A process's membership of one application. It is never freed, even after the daemon has died.
pub struct Attachment {
    pub(super) segment: Segment,
    pub(super) handles: Handles,
    pub(super) wake_sockets: WakeSockets,
    pub(super) reconnect: Reconnect,
    /// This process's [`Owner`] number in the segment. A fork gives the child a new one.
    me: AtomicU32,
    /// Counts the TCP sockets opened, so that they are spread over the lcores round-robin.
    next_lcore: AtomicU32,
    dead: AtomicBool,
    checked_at_ms: AtomicI64,
    doorbell: HiddenFd,
    control: HiddenFd,
    /// The reattach credential: a sealed file that proves to the next daemon which rights this
    /// daemon granted.
    credential: HiddenFd,
    /// The daemon's runtime folder. A process that joined with a token does not know it.
    folder: Option<PathBuf>,
    /// Held from a control request until its reply, so that threads do not take each other's
    /// replies.
    request_lock: Mutex<()>,
    attach_reply: AttachReply,
}

impl Attachment {
    /// Starts a new application on `host`, or on the first host if that is empty.
    pub fn connect(host: &[u8]) -> Result<&'static Self, AttachError> {
        Self::attach(
            find_daemon(runtime_dir::candidates(), APPS_SOCKET, runtime_dir::trusts)?,
            host,
        )
    }

    /// Like [`Self::connect`], but with the stack whose runtime folder is `folder`.
    pub fn connect_in(folder: &Path, host: &[u8]) -> Result<&'static Self, AttachError> {
        Self::attach(find_daemon(vec![folder.into()], APPS_SOCKET, |_| true)?, host)
    }

    fn attach(
        (control, folder): (OwnedFd, PathBuf),
        host: &[u8],
    ) -> Result<&'static Self, AttachError> {
        let no_such_host = || AttachError::NoSuchHost(String::from_utf8_lossy(host).into());
        let mut request = Request::new(RequestKind::Attach);
        request.host = Name::new(host).ok_or_else(no_such_host)?;
        // The daemon may refuse and hang up before the request is sent. Its reply can still be
        // read.
        let _ = control::send(&control, &request, &[]);
        match Self::finish_attach(control, Some(folder)) {
            Err(AttachError::Failed(Errno::NODEV)) => Err(no_such_host()),
            other => other,
        }
    }

    /// Joins the application that `token` belongs to.
    pub fn join(token: BorrowedFd) -> Result<&'static Self, AttachError> {
        Self::finish_attach(request_over_token(token, RequestKind::Join)?, None)
    }

    /// Joins, or starts, the application that replaces this one under a new daemon.
    pub(super) fn reattach(&self) -> Result<&'static Self, AttachError> {
        let credential = self.credential.get().ok_or(Errno::NETDOWN)?;
        let issuer = rustix::fs::fstat(&credential)?.st_uid;
        let folders = self.folder.clone().map_or_else(runtime_dir::candidates, |it| vec![it]);
        let (control, folder) = find_daemon(folders, RETURN_SOCKET, |uid| uid == issuer)?;
        let _ = control::send(&control, &Request::new(RequestKind::Return), &[credential.as_fd()]);
        match Self::finish_attach(control, Some(folder)) {
            Err(AttachError::Failed(Errno::NODEV)) => {
                Err(AttachError::NoSuchHost(String::from_utf8_lossy(self.host()).into()))
            }
            other => other,
        }
    }

    fn finish_attach(
        control: OwnedFd,
        folder: Option<PathBuf>,
    ) -> Result<&'static Self, AttachError> {
        sockopt::set_socket_timeout(&control, Timeout::Recv, Some(ATTACH_TIMEOUT))?;
        let (attach_reply, fds) = control::receive::<AttachReply>(&control, RecvFlags::empty())?;
        sockopt::set_socket_timeout(&control, Timeout::Recv, None)?;
        if attach_reply.reply.version != LAYOUT_VERSION {
            return Err(AttachError::Version(attach_reply.reply.version));
        }
        let me = attach_reply.reply.result()?;
        let [Some(file), Some(doorbell), Some(credential)] = fds else {
            return Err(Errno::MFILE.into());
        };
        let attachment = Self {
            segment: Segment::map(file)?,
            handles: Handles::new()?,
            wake_sockets: WakeSockets::default(),
            reconnect: Reconnect::default(),
            me: me.into(),
            // Programs that open one socket each should not all begin at the same lcore.
            next_lcore: (attach_reply.application as u32).into(),
            dead: false.into(),
            checked_at_ms: 0.into(),
            doorbell: HiddenFd::new(doorbell)?,
            control: HiddenFd::new(control)?,
            credential: HiddenFd::new(credential)?,
            folder,
            request_lock: Mutex::new(()),
            attach_reply,
        };
        attachment.publish_pid();
        Ok(Box::leak(Box::new(attachment)))
    }

    pub fn application(&self) -> u64 {
        self.attach_reply.application
    }

    /// Whether this attachment is alive and has replaced `other` after a daemon restart.
    pub fn is_successor_of(&self, other: &Self) -> bool {
        self.attach_reply.lineage == other.attach_reply.lineage && !self.has_died_cached()
    }

    pub fn host(&self) -> &[u8] {
        self.attach_reply.host.text()
    }

    /// The host's addresses, as they were when the process attached.
    pub fn prefixes(&self) -> impl Iterator<Item = &Prefix> {
        self.attach_reply.prefixes.iter().take(self.attach_reply.prefix_count as usize)
    }

    /// Whether `address` is one of the host's own.
    pub fn owns(&self, address: IpAddr) -> bool {
        self.segment.addresses.reach(address)
    }

    /// Whether `address` is in one of the host's subnets, and so is reached without a gateway.
    pub fn is_on_link(&self, address: IpAddr) -> bool {
        self.segment.subnets.reach(address)
    }

    /// Whether the host has a route to `address`.
    pub fn routes(&self, address: IpAddr) -> bool {
        self.segment.routes.reach(address)
    }

    pub fn count_kernel_socket(&self, reason: KernelReason) {
        self.segment.kernel_sockets[reason as usize].fetch_add(1, Relaxed);
    }

    #[cold]
    pub(super) fn out_of_send_memory(&self) -> Errno {
        self.segment.sends_refused.fetch_add(1, Relaxed);
        Errno::NOBUFS
    }

    pub fn count_kernel_half_use(&self) {
        self.segment.kernel_half_uses.fetch_add(1, Relaxed);
    }

    /// Whether this process has already noticed that the daemon is gone.
    #[inline]
    pub fn is_dead(&self) -> bool {
        self.dead.load(Acquire)
    }

    /// Like [`Self::has_died`], but asks the kernel at most once in [`LIVENESS_INTERVAL_MS`].
    pub fn has_died_cached(&self) -> bool {
        let now_ms = super::coarse_now_ms();
        if now_ms - self.checked_at_ms.load(Relaxed) < LIVENESS_INTERVAL_MS {
            return self.is_dead();
        }
        self.checked_at_ms.store(now_ms, Relaxed);
        self.has_died()
    }

    /// Whether the daemon is gone. This polls the control connection, so it costs a system call.
    pub fn has_died(&self) -> bool {
        let hung_up = self.control.get().is_none_or(|control| {
            let entry = &mut [PollFd::new(&control, PollFlags::empty())];
            rustix::event::poll(entry, Some(&super::timespec(Duration::ZERO))) == Ok(1)
        });
        if hung_up {
            self.mark_dead();
        }
        self.is_dead()
    }

    /// Leaves the application as if this process had ended. No other thread may be using the
    /// attachment.
    pub fn detach(&self) {
        self.mark_dead();
        self.wake_sockets.close_all();
        self.doorbell.close();
        self.control.close();
        self.credential.close();
    }

    pub(super) fn mark_dead(&self) {
        if !self.is_dead() {
            self.reconnect.begin(|| self.dead.store(true, Release));
        }
    }

    #[inline]
    pub(super) fn me(&self) -> Owner {
        Owner(self.me.load(Acquire))
    }

    #[inline]
    pub(super) fn lock<'a>(&self, lock: &'a Lock) -> LockGuard<'a> {
        lock.lock(self.me(), |holder| self.segment.is_alive(holder) && !self.has_died_cached())
    }

    #[inline]
    fn lcores(&self) -> usize {
        usize::from(self.attach_reply.lcores).clamp(1, MAX_LCORES)
    }

    /// Allocates a slot for a new socket. UDP sockets all go on the first lcore, so that one lcore
    /// can choose between those that share a port.
    pub(super) fn claim_slot(&self, protocol: Protocol) -> Option<SlotId> {
        let (lcores, opened) = (self.lcores(), &self.segment.opened);
        let number = if protocol == Protocol::Udp || lcores == 1 {
            opened.claim_among(0, lcores)
        } else {
            let lcore = self.next_lcore.fetch_add(1, Relaxed) as usize % lcores;
            opened.claim_among(lcore, lcores).or_else(|| opened.claim())
        };
        number.map(SlotId::opened)
    }

    /// Tells the session's lcore that the slot has changed, and writes to the doorbell if the lcore
    /// is asleep.
    #[inline]
    pub(super) fn notify(&self, slot: SlotId) {
        if self.segment.inboxes[slot.lcore(self.lcores())].post(slot.index())
            && let Some(doorbell) = self.doorbell.get()
        {
            let _ = rustix::io::write(doorbell, &1u64.to_ne_bytes());
        }
    }

    /// Waits until the daemon has dealt with the closes and process deaths that are already under
    /// way.
    pub(super) fn settle(&self) {
        let _ = self.round_trip(&lock(&self.request_lock), &Request::new(RequestKind::Settle), &[]);
    }

    pub(super) fn request_number(
        &self,
        request: &Request,
        fds: &[BorrowedFd],
    ) -> Result<u32, Errno> {
        Ok(self.round_trip(&lock(&self.request_lock), request, fds)?.0)
    }

    pub(super) fn new_wake_socket(&self) -> Result<(u32, OwnedFd), Errno> {
        with_fd(self.round_trip(
            &lock(&self.request_lock),
            &Request::new(RequestKind::WakeSocket),
            &[],
        )?)
    }

    /// Creates a token: a descriptor that keeps `socket` open, and that another program can redeem
    /// for it.
    pub fn export(&self, socket: &Socket, recipient: Recipient) -> Result<OwnedFd, Errno> {
        let mut request = Request::new(match recipient {
            Recipient::Child => RequestKind::ExportToChild,
            Recipient::Peer => RequestKind::ExportToPeer,
        });
        request.slot = socket.id().index() as u32;
        let half = socket.kernel_half().get();
        Ok(with_fd(self.round_trip(
            &lock(&self.request_lock),
            &request,
            half.as_ref().map(AsFd::as_fd).as_slice(),
        )?)?
        .1)
    }

    /// Returns the socket that one of this application's tokens refers to.
    pub fn redeem(&'static self, token: BorrowedFd) -> Result<Socket, Errno> {
        let answers = request_over_token(token, RequestKind::Redeem)?;
        let (reply, [half, ..]) = control::receive::<Reply>(answers, RecvFlags::empty())?;
        let socket = Socket::hold(self, SlotId::new(reply.result()? as usize));
        if let Some(half) = half.filter(|_| !socket.kernel_half().is_set()) {
            socket.kernel_half().set(half)?;
        }
        Ok(socket)
    }

    /// Registers the child of a coming fork with the daemon. The parent does this, because the
    /// child may drop its privileges.
    pub fn prepare_fork(&'static self) -> PendingFork {
        let request_lock = lock(&self.request_lock);
        let child = self
            .round_trip(&request_lock, &Request::new(RequestKind::Fork), &[])
            .and_then(with_fd)
            .ok();
        PendingFork { attachment: self, child, _request_lock: request_lock }
    }

    fn round_trip(
        &self,
        _request_lock: &MutexGuard<()>,
        request: &Request,
        fds: &[BorrowedFd],
    ) -> Result<(u32, Fds), Errno> {
        let control = self.control.get().filter(|_| !self.is_dead()).ok_or(Errno::NETDOWN)?;
        let answer = control::send(&control, request, fds)
            .and_then(|()| control::receive::<Reply>(&control, RecvFlags::empty()));
        let (reply, fds) =
            answer.map_err(|error| if self.has_died() { Errno::NETDOWN } else { error })?;
        Ok((reply.result()?, fds))
    }

    fn publish_pid(&self) {
        let pid = rustix::process::getpid().as_raw_nonzero().get().unsigned_abs();
        self.segment.processes[self.me().index()].pid.store(pid, Relaxed);
    }
}

/// A fork that is in progress. The child calls [`Self::become_child`], and the parent drops it.
pub struct PendingFork {
    attachment: &'static Attachment,
    child: Option<(u32, OwnedFd)>,
    _request_lock: MutexGuard<'static, ()>,
}

impl PendingFork {
    /// Switches the attachment to the child's identity and control connection.
    ///
    /// Threads that did not survive the fork may have held sockets, so the reference counts are
    /// rebuilt from `kept`, which must name each remaining [`Socket`] once.
    pub fn become_child(self, kept: impl Iterator<Item = &'static super::Handle>) {
        let attachment = self.attachment;
        attachment.wake_sockets.close_all();
        attachment.control.close();
        match self.child.map(|(me, control)| (me, attachment.control.set(control))) {
            Some((me, Ok(()))) => {
                attachment.me.store(me, Release);
                attachment.next_lcore.fetch_add(me, Relaxed);
                attachment.publish_pid();
            }
            _ => attachment.mark_dead(),
        }
        drop(self._request_lock);
        attachment.handles.recount(attachment, kept);
    }
}

/// Takes the descriptor out of a reply. It is missing if the process has reached its limit of open
/// files.
fn with_fd((value, [fd, ..]): (u32, Fds)) -> Result<(u32, OwnedFd), Errno> {
    Ok((value, fd.ok_or(Errno::MFILE)?))
}

/// Sends a request over a token, and returns a new socket on which the reply will arrive. The token
/// cannot carry the reply, because many processes may hold it.
fn request_over_token(token: BorrowedFd, kind: RequestKind) -> Result<OwnedFd, Errno> {
    let (ours, theirs) = control::pair()?;
    loop {
        match control::send(token, &Request::new(kind), &[theirs.as_fd()]) {
            Err(Errno::AGAIN) => {
                let _ = rustix::event::poll(&mut [PollFd::new(&token, PollFlags::OUT)], None);
            }
            sent => return sent.map(|()| ours),
        }
    }
}
