//! A process's membership of an application: its segment and its control connection.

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

/// How often a program that never sleeps asks whether the daemon is still there.
const LIVENESS_INTERVAL_MS: i64 = 100;

/// Who a session is being handed to.
#[derive(Clone, Copy)]
pub enum ChildAttachment {
    Child,
    /// Whoever is at the other end of a Unix socket.
    Peer,
}

/// It lives as long as the process, even after the daemon has gone.
pub struct Attachment {
    pub(super) segment: Segment,
    pub(super) handles: Handles,
    pub(super) wake_sockets: WakeSockets,
    pub(super) reconnect: Reconnect,
    me: AtomicU32,
    /// Counts the TCP sockets opened, to deal them to the lcores in turn.
    dealt: AtomicU32,
    dead: AtomicBool,
    checked_at_ms: AtomicI64,
    doorbell: HiddenFd,
    control: HiddenFd,
    /// Shows a later daemon what rights this one gave.
    pass: HiddenFd,
    /// Unknown to a process that has joined by a token.
    folder: Option<PathBuf>,
    /// Held from a request to its reply.
    asking: Mutex<()>,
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

    /// The same, with the stack whose runtime folder this is.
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
        // A refusal may come, and the connection close, before the request is sent.
        let _ = control::send(&control, &request, &[]);
        match Self::attach_reply(control, Some(folder)) {
            Err(AttachError::Failed(Errno::NODEV)) => Err(no_such_host()),
            other => other,
        }
    }

    /// Joins the application that `token` belongs to.
    pub fn join(token: BorrowedFd) -> Result<&'static Self, AttachError> {
        Self::attach_reply(ask_token(token, RequestKind::Join)?, None)
    }

    /// Joins, or starts, the application that succeeds this one under a new daemon.
    pub fn find_successor(&self) -> Result<&'static Self, AttachError> {
        let pass = self.pass.get().ok_or(Errno::NETDOWN)?;
        let issuer = rustix::fs::fstat(&pass)?.st_uid;
        let folders = self.folder.clone().map_or_else(runtime_dir::candidates, |it| vec![it]);
        let (control, folder) = find_daemon(folders, RETURN_SOCKET, |uid| uid == issuer)?;
        let _ = control::send(&control, &Request::new(RequestKind::Return), &[pass.as_fd()]);
        match Self::attach_reply(control, Some(folder)) {
            Err(AttachError::Failed(Errno::NODEV)) => {
                Err(AttachError::NoSuchHost(String::from_utf8_lossy(self.host()).into()))
            }
            other => other,
        }
    }

    fn attach_reply(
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
        let [Some(file), Some(doorbell), Some(pass)] = fds else { return Err(Errno::MFILE.into()) };
        let attachment = Self {
            segment: Segment::map(file)?,
            handles: Handles::new()?,
            wake_sockets: WakeSockets::default(),
            reconnect: Reconnect::default(),
            me: me.into(),
            // Programs that open one socket each should not all begin at the same lcore.
            dealt: (attach_reply.application as u32).into(),
            dead: false.into(),
            checked_at_ms: 0.into(),
            doorbell: HiddenFd::new(doorbell)?,
            control: HiddenFd::new(control)?,
            pass: HiddenFd::new(pass)?,
            folder,
            asking: Mutex::new(()),
            attach_reply,
        };
        attachment.publish_pid();
        Ok(Box::leak(Box::new(attachment)))
    }

    pub fn application(&self) -> u64 {
        self.attach_reply.application
    }

    /// Whether this is alive, and has taken the place of `other`.
    pub fn succeeds(&self, other: &Self) -> bool {
        self.attach_reply.lineage == other.attach_reply.lineage && !self.has_died_lately()
    }

    pub fn host(&self) -> &[u8] {
        self.attach_reply.host.text()
    }

    /// The host's addresses, as they were when the process attached.
    pub fn prefixes(&self) -> impl Iterator<Item = &Prefix> {
        self.attach_reply.prefixes.iter().take(self.attach_reply.prefix_count as usize)
    }

    pub fn owns(&self, address: IpAddr) -> bool {
        self.segment.addresses.reach(address)
    }

    /// Whether `address` is in one of the host's subnets, and so is reached without a gateway.
    pub fn is_on_link(&self, address: IpAddr) -> bool {
        self.segment.subnets.reach(address)
    }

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

    #[inline]
    pub fn is_dead(&self) -> bool {
        self.dead.load(Acquire)
    }

    /// Whether the daemon is gone, as of a moment ago.
    pub fn has_died_lately(&self) -> bool {
        let now_ms = super::coarse_now_ms();
        if now_ms - self.checked_at_ms.load(Relaxed) < LIVENESS_INTERVAL_MS {
            return self.is_dead();
        }
        self.checked_at_ms.store(now_ms, Relaxed);
        self.has_died()
    }

    /// Whether the daemon is gone, as of now.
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

    /// Leaves the application as if this process had ended. Nothing else may be using it.
    pub fn detach(&self) {
        self.mark_dead();
        self.wake_sockets.close_all();
        self.doorbell.close();
        self.control.close();
        self.pass.close();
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
        lock.lock(self.me(), |holder| self.segment.is_alive(holder) && !self.has_died_lately())
    }

    #[inline]
    fn lcores(&self) -> usize {
        usize::from(self.attach_reply.lcores).clamp(1, MAX_LCORES)
    }

    /// UDP stays on the first lcore, where the sockets that share a port can be told apart.
    pub(super) fn claim_slot(&self, protocol: Protocol) -> Option<SlotId> {
        let (lcores, opened) = (self.lcores(), &self.segment.opened);
        let number = if protocol == Protocol::Udp || lcores == 1 {
            opened.claim_among(0, lcores)
        } else {
            let lcore = self.dealt.fetch_add(1, Relaxed) as usize % lcores;
            opened.claim_among(lcore, lcores).or_else(|| opened.claim())
        };
        number.map(SlotId::opened)
    }

    /// Asks the stack to look at a session.
    #[inline]
    pub(super) fn notify(&self, slot: SlotId) {
        if self.segment.inboxes[slot.lcore(self.lcores())].post(slot.index())
            && let Some(doorbell) = self.doorbell.get()
        {
            let _ = rustix::io::write(doorbell, &1u64.to_ne_bytes());
        }
    }

    pub(super) fn settle(&self) {
        let _ = self.ask(&lock(&self.asking), &Request::new(RequestKind::Settle), &[]);
    }

    pub(super) fn ask_for_number(
        &self,
        request: &Request,
        fds: &[BorrowedFd],
    ) -> Result<u32, Errno> {
        Ok(self.ask(&lock(&self.asking), request, fds)?.0)
    }

    pub(super) fn new_bell(&self) -> Result<(u32, OwnedFd), Errno> {
        with_fd(self.ask(&lock(&self.asking), &Request::new(RequestKind::WakeSocket), &[])?)
    }

    /// A token that keeps `socket` open, and by which another program can take it up.
    pub fn export(
        &self,
        socket: &Socket,
        child_attachment: ChildAttachment,
    ) -> Result<OwnedFd, Errno> {
        let mut request = Request::new(match child_attachment {
            ChildAttachment::Child => RequestKind::ExportToChild,
            ChildAttachment::Peer => RequestKind::ExportToPeer,
        });
        request.slot = socket.id().index() as u32;
        let half = socket.kernel_half().get();
        Ok(with_fd(self.ask(
            &lock(&self.asking),
            &request,
            half.as_ref().map(AsFd::as_fd).as_slice(),
        )?)?
        .1)
    }

    /// Takes up the session behind one of this application's tokens.
    pub fn redeem(&'static self, token: BorrowedFd) -> Result<Socket, Errno> {
        let answers = ask_token(token, RequestKind::Redeem)?;
        let (reply, [half, ..]) = control::receive::<Reply>(answers, RecvFlags::empty())?;
        let socket = Socket::hold(self, SlotId::new(reply.result()? as usize));
        if let Some(half) = half.filter(|_| !socket.kernel_half().is_set()) {
            socket.kernel_half().set(half)?;
        }
        Ok(socket)
    }

    /// Enrols the child that is about to be forked, while the parent still has the right to.
    pub fn prepare_fork(&'static self) -> Forking {
        let asking = lock(&self.asking);
        let child = self.ask(&asking, &Request::new(RequestKind::Fork), &[]).and_then(with_fd).ok();
        Forking { attachment: self, child, _asking: asking }
    }

    fn ask(
        &self,
        _asking: &MutexGuard<()>,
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

/// A fork under way. The parent just drops it.
pub struct Forking {
    attachment: &'static Attachment,
    child: Option<(u32, OwnedFd)>,
    _asking: MutexGuard<'static, ()>,
}

impl Forking {
    /// Makes this process the child. The threads that did not come along may have held sockets,
    /// so the count starts again from `kept`, which names each remaining [`Socket`] once.
    pub fn become_child(self, kept: impl Iterator<Item = &'static super::Handle>) {
        let attachment = self.attachment;
        attachment.wake_sockets.close_all();
        attachment.control.close();
        match self.child.map(|(me, control)| (me, attachment.control.set(control))) {
            Some((me, Ok(()))) => {
                attachment.me.store(me, Release);
                attachment.dealt.fetch_add(me, Relaxed);
                attachment.publish_pid();
            }
            _ => attachment.mark_dead(),
        }
        drop(self._asking);
        attachment.handles.recount(attachment, kept);
    }
}

/// The descriptor is missing if the process had no number free for it.
fn with_fd((value, [fd, ..]): (u32, Fds)) -> Result<(u32, OwnedFd), Errno> {
    Ok((value, fd.ok_or(Errno::MFILE)?))
}

/// A token has many holders, so the answer comes on a socket of the asker's own.
fn ask_token(token: BorrowedFd, ask: RequestKind) -> Result<OwnedFd, Errno> {
    let (ours, theirs) = control::pair()?;
    loop {
        match control::send(token, &Request::new(ask), &[theirs.as_fd()]) {
            Err(Errno::AGAIN) => {
                let _ = rustix::event::poll(&mut [PollFd::new(&token, PollFlags::OUT)], None);
            }
            sent => return sent.map(|()| ours),
        }
    }
}
