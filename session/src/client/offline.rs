//! Servers that start before any daemon. Their sockets begin as dormant ones, each with only its
//! kernel half, and so [are reopened](super::reopen) on the first daemon that starts.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Relaxed, Release};

use zerocopy::FromZeros;

use super::attachment::Parts;
use super::discovery::find_daemon;
use super::{AttachError, Attachment, Socket};
use crate::control::{AttachReply, Name, Reply};
use crate::credential::Rights;
use crate::shared::{Owner, Segment, status};
use crate::{Errno, Protocol, runtime_dir, seccomp};

impl Attachment {
    /// An application on `host` whose daemon has yet to start. The process writes its own credential,
    /// so that its forks join one application even if they have dropped their privileges by then.
    pub fn offline(host: &[u8]) -> Result<&'static Self, Errno> {
        seccomp::check(libc::SYS_memfd_create, &[])?;
        let mut reply = AttachReply::new_zeroed();
        reply.reply = Reply::new(Ok(Owner::new(1, 0).0));
        reply.lineage = RandomState::new().hash_one(rustix::process::getpid());
        reply.application = reply.lineage;
        reply.host = Name::new(host).ok_or(Errno::NODEV)?;
        let uid = rustix::process::geteuid().as_raw();
        let rights =
            Rights { lineage: reply.lineage, group: 0, uid, first_port: 0, host: reply.host };
        let attachment = Self::new(Parts {
            reply,
            file: Segment::create_file()?,
            credential: rights.to_credential()?,
            folders: runtime_dir::candidates(),
            lifeline: None,
        })?;
        attachment.enable_reopen().mark_dead();
        Ok(attachment)
    }

    pub fn is_offline(&self) -> bool {
        self.lifeline.is_none()
    }

    /// Whether a program that attached now would find no daemon at all.
    pub fn is_daemon_missing() -> bool {
        let daemon = find_daemon(runtime_dir::candidates(), runtime_dir::APPS_SOCKET, |_| true);
        matches!(daemon, Err(AttachError::NoDaemon(_)))
    }

    /// Wraps a kernel socket that is bound to `local`. It listens if it has a `backlog`,
    /// and is a UDP socket otherwise.
    pub fn dormant_socket(
        &'static self,
        kernel_half: OwnedFd,
        local: SocketAddr,
        backlog: Option<i32>,
    ) -> Result<Socket, Errno> {
        let protocol = if backlog.is_some() { Protocol::Tcp } else { Protocol::Udp };
        let socket = Socket::open(self, protocol, local.is_ipv6())?;
        socket.kernel_half().set(kernel_half)?;
        let (slot, listening) = (socket.slot(), backlog.map_or(0, |_| status::LISTENING));
        slot.local.store(local);
        slot.app.backlog.store(backlog.unwrap_or(0) as u32, Relaxed);
        slot.stack.status.store(status::BOUND | listening, Release);
        // This makes the caller look for dormant sockets again.
        super::reconnect::count_lost_daemon();
        Ok(socket)
    }
}
