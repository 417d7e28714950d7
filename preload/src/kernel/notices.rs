//! Tells the user, once, of an option that is refused, and of a listener or connection that the stack
//! might have carried and does not.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fastsock_session::client::Attachment;
use fastsock_session::seccomp;
use fastsock_session::shared::{KernelReason, Notice};
use rustix::net::{ipproto, sockopt};
use zerocopy::IntoBytes;

use crate::abi::errno::with_errno_saved;
use crate::abi::raw_syscall::borrow_fd;
use crate::fd::table;
use crate::kernel::{fallback, own_address};
use crate::{attach, settings};

/// The daemon logs the notice, and `show apps` lists it. It is also printed, unless the program has asked
/// for loopback by name, which is seldom an accident.
pub(crate) fn tell(attachment: &Attachment, notice: Notice) {
    if attachment.note(notice) && notice != Notice::KernelListener(KernelReason::Loopback) {
        settings::warn(notice);
    }
}

/// Call this when `fd` has begun to listen in the kernel, or has been bound there to a port of the
/// program's choice. A TCP socket is then told of only if it `is_listening`.
pub(crate) fn after_serving(fd: c_int, is_listening: bool) {
    with_errno_saved(|| {
        let socket = (!table::is_socket(fd) && may_inspect()).then(|| borrow_fd(fd))?;
        let local = local_address(socket)?;
        (is_listening || sockopt::socket_protocol(socket) == Ok(Some(ipproto::UDP)))
            .then_some(())?;
        let attachment = attachment()?;
        tell(attachment, Notice::KernelListener(reason_of(socket, local)));
        Some(())
    });
}

/// Call this when the kernel socket `fd` has begun to connect to `remote`.
pub(crate) fn after_connecting(fd: c_int, remote: SocketAddr) {
    // Finding the reason takes system calls, so only the process's first such connection is looked at.
    static HAS_TOLD: AtomicBool = AtomicBool::new(false);
    let ip = remote.ip();
    if ip.is_loopback() || ip.is_unspecified() || HAS_TOLD.load(Relaxed) || !may_inspect() {
        return;
    }
    with_errno_saved(|| {
        let attachment = attachment().filter(|attachment| attachment.routes(ip))?;
        let reason = match reason_of(borrow_fd(fd), local_address(borrow_fd(fd))?) {
            _ if own_address::is_local(ip) && !attachment.is_on_link(ip) => {
                KernelReason::KernelAddress
            }
            reason => reason,
        };
        HAS_TOLD.store(true, Relaxed);
        tell(attachment, Notice::KernelConnection(reason));
        Some(())
    });
}

fn may_inspect() -> bool {
    seccomp::allows(&[libc::SYS_getsockname, libc::SYS_getsockopt])
}

/// Without a daemon, the user has been told of that instead.
fn attachment() -> Option<&'static Attachment> {
    if attach::has_missed_daemon() { None } else { attach::own_promptly(false) }
}

fn local_address(socket: BorrowedFd) -> Option<SocketAddr> {
    let local = SocketAddr::try_from(rustix::net::getsockname(socket).ok()?).ok()?;
    Some(SocketAddr::new(local.ip().to_canonical(), local.port()))
}

fn reason_of(socket: BorrowedFd, local: SocketAddr) -> KernelReason {
    let mut interface: c_int = 0;
    let _ = fallback::get_option(
        socket,
        libc::SOL_SOCKET,
        libc::SO_BINDTOIFINDEX,
        interface.as_mut_bytes(),
    );
    let is_plain =
        matches!(sockopt::socket_protocol(socket), Ok(Some(ipproto::TCP | ipproto::UDP)))
            && sockopt::socket_type(socket) != Ok(rustix::net::SocketType::RAW);
    match local.ip() {
        ip if ip.is_loopback() => KernelReason::Loopback,
        _ if !is_plain => KernelReason::KernelSocket,
        _ if interface != 0 => KernelReason::KernelInterface,
        ip if ip.is_unspecified() => KernelReason::KernelSocket,
        _ => KernelReason::ForeignAddress,
    }
}
