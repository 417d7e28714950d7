//! Fallback to the kernel: which sockets it must serve, and how they are moved there.

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;

use fastsock_session::client::{Handle, Socket};
use fastsock_session::shared::{KernelReason, Opt};
use fastsock_session::{Errno, Protocol};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::abi::option_values;
use crate::abi::raw_syscall::system_call;
use crate::entry::EarlyExit;
use crate::fd::{duplicate, placeholder, status_flags, table};
use crate::kernel::own_address;
use crate::settings;

pub(crate) fn is_allowed() -> bool {
    !settings::get().is_strict
}

/// Why a socket bound to `local` belongs to the kernel, if it does.
pub(crate) fn reason_for_address(socket: &Handle, local: IpAddr) -> Option<KernelReason> {
    let is_ours = !is_allowed() || local.is_unspecified() || socket.attachment().owns(local);
    let reason =
        if local.is_loopback() { KernelReason::Loopback } else { KernelReason::ForeignAddress };
    (!is_ours && !socket.is_bound()).then_some(reason)
}

/// Why traffic to `remote` goes through the kernel, if it does.
#[inline]
pub(crate) fn reason_for_destination(socket: &Handle, remote: SocketAddr) -> Option<KernelReason> {
    // In strict mode only an inherited socket has a kernel half, by which its replies must leave.
    if !is_allowed() && !socket.kernel_half().is_set() {
        return None;
    }
    let reason = match remote.ip() {
        ip if ip.is_loopback() || ip.is_unspecified() => KernelReason::Loopback,
        ip if ip.is_multicast() || !socket.attachment().routes(ip) => KernelReason::NoRoute,
        // An on-link address is reached through the stack even if it is the kernel's own, such as
        // the far end of a tap.
        ip if socket.attachment().is_on_link(ip) => return None,
        _ => KernelReason::KernelAddress,
    };
    let is_committed = socket.is_listening()
        || socket.protocol() == Protocol::Tcp && socket.has_peer()
        || !socket.has_peer() && socket.local_address().is_ok_and(|at| !at.ip().is_unspecified());
    let goes_to_kernel = !is_committed
        && (reason != KernelReason::KernelAddress
            || own_address::is_kernel_destination(socket, remote));
    goes_to_kernel.then_some(reason)
}

/// Creates a non-blocking kernel socket with the family and protocol of `socket`.
pub(crate) fn new_kernel_socket(socket: &Handle) -> Result<OwnedFd, Errno> {
    let family = if socket.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let kind =
        if socket.protocol() == Protocol::Udp { SocketType::DGRAM } else { SocketType::STREAM };
    fastsock_session::seccomp::check(libc::SYS_socket, &[family.as_raw().into()])?;
    rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}

/// Like [`new_kernel_socket`], but also copies the options that the program has set.
pub(crate) fn kernel_socket_like(socket: &Handle) -> Result<OwnedFd, Errno> {
    let kernel_socket = new_kernel_socket(socket)?;
    socket.options().chosen().for_each(|option| copy_option(socket, option, kernel_socket.as_fd()));
    Ok(kernel_socket)
}

pub(crate) fn copy_option(socket: &Handle, option: Opt, to: BorrowedFd) {
    let (level, name) = option.level_and_name();
    let value = option_values::encode(option, socket.options().get(option));
    // The stack accepted this value, so the kernel can only refuse an option that is a mere hint.
    let _ = set_option(to, level, name, value.bytes());
}

pub(crate) fn set_option(
    fd: BorrowedFd,
    level: c_int,
    name: c_int,
    value: &[u8],
) -> Result<(), Errno> {
    let [fd, level, name] = [fd.as_raw_fd(), level, name].map(|number| number as usize);
    // SAFETY: the kernel reads only `value`, or what the program's own bytes point to.
    unsafe {
        system_call(libc::SYS_setsockopt, [fd, level, name, value.as_ptr() as usize, value.len()])
    }
    .map(drop)
}

pub(crate) fn get_option(
    fd: BorrowedFd,
    level: c_int,
    name: c_int,
    room: &mut [u8],
) -> Result<usize, Errno> {
    let [fd, level, name] = [fd.as_raw_fd(), level, name].map(|number| number as usize);
    let mut len = room.len() as libc::socklen_t;
    let arguments = [fd, level, name, room.as_mut_ptr() as usize, &raw mut len as usize];
    // SAFETY: the kernel writes at most `len` bytes to `room`.
    unsafe { system_call(libc::SYS_getsockopt, arguments) }.map(|_| len as usize)
}

/// Puts a kernel socket behind each of the session's descriptors. Returns how to end the call,
/// which is [`EarlyExit::InKernel`] if all went well.
pub(crate) fn move_to_kernel(socket: &Socket, reason: KernelReason) -> EarlyExit {
    let moved = || {
        let kernel_socket = match socket.kernel_half().get() {
            Some(half) => duplicate::to_lowest(half.as_fd(), true)?,
            None => kernel_socket_like(socket)?,
        };
        status_flags::set_nonblocking(kernel_socket.as_fd(), socket.is_nonblocking())?;
        let mut table = table::lock();
        for (fd, _) in table::sockets().filter(|(_, handle)| ptr::eq(*handle, socket.handle())) {
            placeholder::replace(fd, kernel_socket.as_fd())?;
            table.set(fd, None);
        }
        table.epolls().iter().for_each(|(fd, epoll)| epoll.hand_to_kernel(*fd, socket));
        tracing::debug!("a socket goes to the kernel: {}", reason.name());
        socket.attachment().count_kernel_socket(reason);
        Ok(EarlyExit::InKernel)
    };
    moved().unwrap_or_else(EarlyExit::Errno)
}
