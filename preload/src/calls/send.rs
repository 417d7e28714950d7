//! The calls that send from memory. Each is converted to a `msghdr`.

use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::AsRawFd;
use std::ptr;

use fastsock_session::client::{CallError, Flags, Socket};
use fastsock_session::{Errno, Protocol};
use libc::{iovec, mmsghdr, msghdr, off_t, sockaddr, socklen_t};

use super::aliases;
use crate::abi::address::RawAddress;
use crate::abi::ancillary;
use crate::abi::errno::{errno, fail, with_errno_saved};
use crate::abi::iovec::{IoVecs, single};
use crate::abi::msghdr::{batch, control_of, each_message, plain, vector_flags};
use crate::abi::pointers::{borrow, slice};
use crate::abi::raw_syscall::system_call;
use crate::entry::{EarlyExit, on_socket_cancellable};
use crate::fd::table;
use crate::handover;
use crate::interfaces::netlink::real;
use crate::kernel::{fallback, half};

/// Raises `SIGPIPE` if the outcome is `EPIPE`, unless `flags` has `MSG_NOSIGNAL`.
pub(super) fn raise_if_broken<T>(
    outcome: Result<T, CallError>,
    flags: c_int,
) -> Result<T, CallError> {
    if matches!(outcome, Err(CallError::Errno(Errno::PIPE))) && flags & libc::MSG_NOSIGNAL == 0 {
        crate::sigpipe::raise();
    }
    outcome
}

#[inline]
unsafe fn transmit(socket: &Socket, message: &msghdr, flags: c_int) -> Result<isize, EarlyExit> {
    if flags & (libc::MSG_OOB | libc::MSG_FASTOPEN) != 0 {
        return Err(Errno::OPNOTSUPP.into());
    }
    let parts = &mut IoVecs::new(message.msg_iov, message.msg_iovlen)?;
    let how = Flags { dont_wait: flags & libc::MSG_DONTWAIT != 0, ..Flags::default() };
    let sent = match socket.protocol() {
        Protocol::Tcp => raise_if_broken(socket.send(parts, how), flags),
        Protocol::Udp => transmit_datagram(socket, message, flags, parts, how),
    };
    Ok(sent? as isize)
}

unsafe fn transmit_datagram(
    socket: &Socket,
    message: &msghdr,
    flags: c_int,
    parts: &mut IoVecs,
    how: Flags,
) -> Result<usize, CallError> {
    let remote = if message.msg_name.is_null() {
        socket.remote_address().map_err(|_| Errno::DESTADDRREQ)?
    } else {
        RawAddress::new(message.msg_name.cast(), message.msg_namelen)?.to_destination(socket)?
    };
    if !message.msg_name.is_null() && fallback::reason_for_destination(socket, remote).is_some() {
        half::ensure_half(socket)?;
        socket.attachment().count_kernel_half_use();
        let may_wait = !how.dont_wait && !socket.is_nonblocking();
        let (half, timeout) = (socket.kernel_half(), fastsock_session::shared::Opt::SendTimeout);
        return crate::wait::poll::retry_blocking(
            half.number(),
            libc::POLLOUT,
            may_wait,
            timeout,
            || {
                // A lease must not be held while waiting.
                let half = half.get().ok_or(Errno::NETUNREACH)?;
                let arguments = [
                    half.as_raw_fd() as usize,
                    ptr::from_ref(message) as usize,
                    (flags | libc::MSG_DONTWAIT) as usize,
                ];
                Ok(system_call(libc::SYS_sendmsg, arguments)?)
            },
        );
    }
    // `MSG_MORE` would merge several sends into one datagram, which the stack does not support.
    if flags & libc::MSG_MORE != 0 {
        return Err(Errno::OPNOTSUPP.into());
    }
    let mut info = socket.datagram_to(remote);
    let control = slice(message.msg_control.cast(), message.msg_controllen)?;
    ancillary::apply(socket, control, &mut info)?;
    socket.send_datagram(parts, &info, how)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn write(
    fd: c_int,
    buffer: *const c_void,
    len: usize,
) -> isize {
    let in_kernel = move || real::write(fd, buffer, len);
    on_socket_cancellable(fd, in_kernel, move |socket| {
        transmit(socket, &plain(&single(buffer, len), 1), 0)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn writev(
    fd: c_int,
    parts: *const iovec,
    count: c_int,
) -> isize {
    let in_kernel = move || real::writev(fd, parts, count);
    on_socket_cancellable(fd, in_kernel, move |socket| write_parts(socket, parts, count, 0))
}

/// Sends for `writev` and `pwritev2`. Unlike `write` and `sendmsg`, they never send an empty
/// datagram.
unsafe fn write_parts(
    socket: &Socket,
    parts: *const iovec,
    count: c_int,
    flags: c_int,
) -> Result<isize, EarlyExit> {
    if socket.protocol() == Protocol::Udp && IoVecs::new(parts, count as usize)?.len() == 0 {
        return Ok(0);
    }
    transmit(socket, &plain(parts, count as usize), flags)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn pwritev2(
    fd: c_int,
    parts: *const iovec,
    count: c_int,
    offset: off_t,
    flags: c_int,
) -> isize {
    let in_kernel = || real::pwritev2(fd, parts, count, offset, flags);
    on_socket_cancellable(fd, in_kernel, move |socket| {
        write_parts(socket, parts, count, vector_flags(offset, flags)?)
    })
}

aliases!(pwritev2: pwritev64v2);

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn send(
    fd: c_int,
    buffer: *const c_void,
    len: usize,
    flags: c_int,
) -> isize {
    let in_kernel = move || real::send(fd, buffer, len, flags);
    on_socket_cancellable(fd, in_kernel, move |socket| {
        transmit(socket, &plain(&single(buffer, len), 1), flags)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn sendto(
    fd: c_int,
    buffer: *const c_void,
    len: usize,
    flags: c_int,
    to: *const sockaddr,
    to_len: socklen_t,
) -> isize {
    let in_kernel = move || real::sendto(fd, buffer, len, flags, to, to_len);
    on_socket_cancellable(fd, in_kernel, move |socket| {
        let (part, msg_name) = (single(buffer, len), to.cast_mut().cast());
        transmit(socket, &msghdr { msg_name, msg_namelen: to_len, ..plain(&part, 1) }, flags)
    })
}

unsafe fn transmit_message(
    socket: &Socket,
    message: &msghdr,
    flags: c_int,
) -> Result<isize, EarlyExit> {
    if message.msg_iovlen > libc::UIO_MAXIOV as usize {
        return Err(Errno::MSGSIZE.into());
    }
    let msg_name = if message.msg_namelen == 0 { ptr::null_mut() } else { message.msg_name };
    transmit(socket, &msghdr { msg_name, ..*message }, flags)
}

unsafe fn carries_sessions(message: *const msghdr) -> bool {
    table::end() > 0 && ancillary::rights(control_of(message)).any(|(_, fd)| table::is_socket(fd))
}

/// Sends on a kernel socket, replacing each session in the `SCM_RIGHTS` messages with a token.
unsafe fn pass_sessions(fd: c_int, message: &msghdr, flags: c_int) -> isize {
    let mut exported = None;
    let export = || handover::export_rights(control_of(message)).map(|all| exported = Some(all));
    if let Err(error) = with_errno_saved(export) {
        return fail(error);
    }
    let msg_control =
        exported.as_mut().map_or(ptr::null_mut(), |(control, _)| control.as_mut_ptr().cast());
    let sent = real::sendmsg(fd, &msghdr { msg_control, ..*message }, flags);
    with_errno_saved(|| drop(exported));
    sent
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn sendmsg(
    fd: c_int,
    message: *const msghdr,
    flags: c_int,
) -> isize {
    let in_kernel = || match carries_sessions(message) {
        true => pass_sessions(fd, &*message, flags),
        false => real::sendmsg(fd, message, flags),
    };
    on_socket_cancellable(fd, in_kernel, move |socket| {
        transmit_message(socket, borrow(message)?, flags)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn sendmmsg(
    fd: c_int,
    messages: *mut mmsghdr,
    count: c_uint,
    flags: c_int,
) -> c_int {
    let in_kernel = || match batch(messages, count) {
        Ok(all) if all.iter().any(|message| carries_sessions(&message.msg_hdr)) => {
            let sent = each_message(all, |_, message| match sendmsg(fd, message, flags) {
                ..0 => Err(Errno::from_raw_os_error(errno())),
                len => Ok(len),
            });
            sent.unwrap_or_else(fail)
        }
        _ => real::sendmmsg(fd, messages, count, flags),
    };
    on_socket_cancellable(fd, in_kernel, move |socket| {
        each_message(batch(messages, count)?, |_, message| transmit_message(socket, message, flags))
    })
}
