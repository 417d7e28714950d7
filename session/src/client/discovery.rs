//! Finding a daemon's socket, and the errors of attaching to it.

use std::fmt;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::stall::attach_patience;
use crate::seccomp;
use crate::shared::LAYOUT_VERSION;
use crate::{Errno, control};

#[derive(Debug)]
pub enum AttachError {
    NoDaemon(Vec<PathBuf>),
    UntrustedOwner { folder: PathBuf, uid: u32 },
    Version(u32),
    NoSuchHost(String),
    Denied,
    Failed(Errno),
}

impl fmt::Display for AttachError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoDaemon(folders) => {
                let folders: Vec<_> = folders.iter().map(|dir| dir.display().to_string()).collect();
                let folders = folders.join(" or ");
                write!(f, "no daemon in {folders}: run `fastsock up`, or set FASTSOCK_DIR")
            }
            Self::UntrustedOwner { folder, uid } => write!(
                f,
                "the daemon in {} belongs to user {uid}: set FASTSOCK_DIR to use it all the same",
                folder.display()
            ),
            Self::Version(theirs) => write!(
                f,
                "the daemon has layout {theirs} and this library {LAYOUT_VERSION}: use both from \
                 one build"
            ),
            Self::NoSuchHost(name) => write!(
                f,
                "the daemon has no host {name:?}: set FASTSOCK_HOST to one that `fastsock show \
                 interface` lists"
            ),
            Self::Denied => write!(
                f,
                "this user may not use the daemon: join the group in its config, or start your own"
            ),
            Self::Failed(Errno::AGAIN | Errno::TIMEDOUT) => {
                write!(f, "the daemon does not answer: is it stopped?")
            }
            Self::Failed(Errno::USERS) => write!(
                f,
                "the daemon serves as many programs as it may: end some or, if there are under \
                 8,192, raise `limits.control_connections` in its config"
            ),
            Self::Failed(Errno::NOMEM) => write!(
                f,
                "no memory to attach to the daemon: a program needs 8 MB of address space, so \
                 raise its `ulimit -v`"
            ),
            Self::Failed(error) => write!(f, "cannot attach to the daemon: {error}"),
        }
    }
}

impl std::error::Error for AttachError {}

impl From<Errno> for AttachError {
    fn from(error: Errno) -> Self {
        if error == Errno::ACCESS { Self::Denied } else { Self::Failed(error) }
    }
}

/// Connects to the socket `name` in the first of `folders` that has a daemon. Returns the
/// connection and that folder.
pub(super) fn find_daemon(
    folders: Vec<PathBuf>,
    name: &str,
    trusts: impl Fn(u32) -> bool,
) -> Result<(OwnedFd, PathBuf), AttachError> {
    for folder in &folders {
        match connect_to(&folder.join(name)) {
            Err(Errno::NOENT | Errno::CONNREFUSED | Errno::NOTDIR) => continue,
            Err(error) => return Err(error.into()),
            Ok(control) => {
                let (uid, folder) = (control::peer(&control)?.uid, folder.clone());
                return match trusts(uid) {
                    true => Ok((control, folder)),
                    false => Err(AttachError::UntrustedOwner { folder, uid }),
                };
            }
        }
    }
    Err(AttachError::NoDaemon(folders))
}

/// Limits the wait for a stopped daemon, if the process may set that option.
pub(super) fn limit_wait(control: &OwnedFd, timeout: Timeout) -> Result<(), Errno> {
    let arguments = [0, libc::SOL_SOCKET as usize, timeout as usize];
    if seccomp::check(libc::SYS_setsockopt, &arguments).is_err() {
        return Ok(());
    }
    sockopt::set_socket_timeout(control, timeout, Some(attach_patience()))
}

fn connect_to(path: &Path) -> Result<OwnedFd, Errno> {
    let kind = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC;
    seccomp::check(libc::SYS_socket, &[libc::AF_UNIX as usize, kind as usize])?;
    seccomp::check(libc::SYS_getsockopt, &[0, libc::SOL_SOCKET as _, libc::SO_PEERCRED as _])?;
    let others = [libc::SYS_connect, libc::SYS_sendmsg, libc::SYS_recvmsg, libc::SYS_fstat];
    others.into_iter().try_for_each(|number| seccomp::check(number, &[]))?;
    let (unix, packets) = (AddressFamily::UNIX, SocketType::SEQPACKET);
    let control = rustix::net::socket_with(unix, packets, SocketFlags::CLOEXEC, None)?;
    limit_wait(&control, Timeout::Send)?;
    control::with_address(path, |address| {
        rustix::io::retry_on_intr(|| rustix::net::connect(&control, address))
    })?;
    Ok(control)
}
