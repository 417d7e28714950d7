//! Servers that start before the daemon. Each of their wildcard sockets becomes the kernel half of a
//! dormant session, which [is reopened](crate::restart) on the stack once a daemon runs.
//!
//! Until then the descriptor stays the kernel's socket, so another program can inherit it as it is.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fastsock_session::client::{Handle, Registration, Socket};
use fastsock_session::shared::Opt;
use fastsock_session::wake::Mask;
use fastsock_session::{Errno, seccomp};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{ipproto, sockopt};

use crate::abi::errno::with_errno_saved;
use crate::abi::option_values::decode;
use crate::abi::raw_syscall::borrow_fd;
use crate::attach;
use crate::fd::epoll::kernel_control;
use crate::fd::table::{self, Entry};
use crate::fd::{backing, duplicate, status_flags};
use crate::kernel::fallback;
use crate::vfork::is_vfork_child;

/// The descriptors of the sockets that have an option which the stack lacks, and so must stay in the
/// kernel. A socket with a higher number stays too.
static UNSUPPORTED: LazyLock<Box<Mask<{ MAX_FD / 64 }>>> = LazyLock::new(Box::default);
const MAX_FD: usize = 1 << 14;
static HAS_ADOPTED: AtomicBool = AtomicBool::new(false);

pub(crate) fn note_new(fd: c_int) -> c_int {
    if attach::has_missed_daemon() {
        UNSUPPORTED.remove(fd as usize);
    }
    fd
}

pub(crate) fn note_unsupported_option(fd: c_int) {
    if attach::has_missed_daemon() {
        UNSUPPORTED.insert(fd as usize);
    }
}

/// Call this when the kernel socket `fd` has begun to listen with this `backlog`, or with `None` when
/// it has been bound to a port of the program's choice.
pub(crate) fn adopt(fd: c_int, backlog: Option<c_int>) {
    let is_supported = || (fd as usize) < MAX_FD && !UNSUPPORTED.contains(fd as usize);
    if attach::has_missed_daemon() && !is_vfork_child() && is_supported() {
        with_errno_saved(|| _ = try_adopt(fd, backlog));
    }
}

fn try_adopt(fd: c_int, backlog: Option<c_int>) -> Result<(), Errno> {
    [libc::SYS_getsockname, libc::SYS_getsockopt, libc::SYS_memfd_create]
        .into_iter()
        .try_for_each(|number| seccomp::check(number, &[]))?;
    let (kernel_socket, protocol) = (borrow_fd(fd), backlog.map_or(ipproto::UDP, |_| ipproto::TCP));
    let local = SocketAddr::try_from(rustix::net::getsockname(kernel_socket)?)?;
    if !local.ip().is_unspecified() || sockopt::socket_protocol(kernel_socket)? != Some(protocol) {
        return Ok(());
    }
    let socket = wrap(kernel_socket, local, backlog)?;
    make_half_nonblocking(&socket, kernel_socket)?;
    let mut table = table::lock();
    for (epoll_fd, epoll) in table.epolls() {
        if let Some(member) = kernel_registration(epoll_fd, fd)
            && kernel_control(epoll_fd, libc::EPOLL_CTL_DEL, member).is_ok()
            && epoll.control(epoll_fd, libc::EPOLL_CTL_ADD, &socket, member).is_err()
        {
            return kernel_control(epoll_fd, libc::EPOLL_CTL_ADD, member);
        }
    }
    table.set(fd, Some(Entry::Socket(socket)));
    Ok(())
}

/// Makes a dormant session with a copy of `kernel_socket` as its kernel half.
pub(super) fn wrap(
    kernel_socket: BorrowedFd,
    local: SocketAddr,
    backlog: Option<c_int>,
) -> Result<Socket, Errno> {
    let half = duplicate::to_lowest(kernel_socket, true)?;
    let socket = attach::attachments().offline()?.dormant_socket(half, local, backlog)?;
    copy_options(kernel_socket, &socket)?;
    socket.set_nonblocking(status_flags::is_nonblocking_for_owner(kernel_socket)?);
    backing::identity(kernel_socket).inspect(|&(_, inode)| socket.set_inode(inode));
    note_shared_half();
    Ok(socket)
}

/// Records that another program may have one of this process's kernel halves as its own socket.
pub(super) fn note_shared_half() {
    HAS_ADOPTED.store(true, Relaxed);
}

/// How `fd` is registered with an epoll instance, as Asio's sockets are before they are bound.
fn kernel_registration(epoll: c_int, fd: c_int) -> Option<Registration> {
    let members = std::fs::read_to_string(format!("/proc/self/fdinfo/{epoll}")).ok()?;
    members.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["tfd:", key, "events:", interest, "data:", data, ..] if key.parse() == Ok(fd) => {
            let interest = u32::from_str_radix(interest, 16).ok()?;
            Some(Registration { key: fd, interest, data: u64::from_str_radix(data, 16).ok()? })
        }
        _ => None,
    })
}

/// The options that the program has set are those that differ from a new socket's.
pub(super) fn copy_options(from: BorrowedFd, to: &Handle) -> Result<(), Errno> {
    let untouched = fallback::new_kernel_socket(to)?;
    for option in Opt::all() {
        let read = |socket| {
            let ((level, name), mut value) = (option.level_and_name(), [0; 16]);
            let len = fallback::get_option(socket, level, name, &mut value).ok()?;
            decode(option, &value[..len]).ok()
        };
        if let Some(value) = read(from).filter(|&value| Some(value) != read(untouched.as_fd())) {
            // Linux reports twice the size that was asked for.
            let is_buffer = matches!(option, Opt::SendBuffer | Opt::ReceiveBuffer);
            let _ = to.options().set(option, if is_buffer { value / 2 } else { value });
        }
    }
    // Only the low half of this rate has been read.
    if to.options().chosen_value(Opt::MaxPacingRate).is_some() {
        to.options().set(Opt::MaxPacingRateHigh, 0)?;
    }
    Ok(())
}

/// Returns whether `socket` is still waiting for its first daemon. Another program then gets the kernel
/// socket, which must block if the program expects that.
pub(crate) fn hand_over(socket: &Handle) -> bool {
    let half = socket.kernel_half().get().filter(|_| socket.attachment().is_offline());
    half.map(|half| status_flags::set_nonblocking(half.as_fd(), socket.is_nonblocking())).is_some()
}

/// Whether `accept` on the listener's kernel half will return at once.
///
/// A half from another program keeps its flags until this process first has a connection to take from it,
/// since that program may still be accepting. And a process that shares the half of a blocking listener
/// may have made it block again by [`hand_over`].
pub(crate) fn may_accept(listener: &Handle, half: BorrowedFd) -> bool {
    let has_connection = || {
        let entry = &mut [PollFd::from_borrowed_fd(half, PollFlags::IN)];
        rustix::event::poll(entry, Some(&Timespec::default())) != Ok(0)
    };
    if listener.is_half_nonblocking.load(Relaxed) {
        return listener.is_nonblocking() || !HAS_ADOPTED.load(Relaxed) || has_connection();
    }
    let may_accept = has_connection();
    if may_accept {
        let _ = make_half_nonblocking(listener, half);
    }
    may_accept
}

fn make_half_nonblocking(socket: &Handle, half: BorrowedFd) -> Result<(), Errno> {
    status_flags::force_nonblocking(half).map(|()| socket.is_half_nonblocking.store(true, Relaxed))
}
