//! The calls that send from memory. But for a short path, each is converted to a `msghdr`.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

use fastsock_session::client::{CallError, Socket};
use fastsock_session::{Errno, Protocol};
use libc::{iovec, mmsghdr, msghdr, off_t, sockaddr, socklen_t};

use super::{aliases, datagrams, lifecycle};
use crate::abi::address::RawAddress;
use crate::abi::ancillary;
use crate::abi::errno::{errno, fail, with_errno_saved};
use crate::abi::iovec::{IoVecs, MAX_TRANSFER, single};
use crate::abi::msghdr::{
    batch, check_part_count, control_of, each_message, plain, to_flags, vector_flags,
};
use crate::abi::pointers::{borrow, slice};
use crate::entry::{EarlyExit, on_socket_cancellable, on_socket_short};
use crate::fd::lookup::Peeked;
use crate::fd::table;
use crate::handover;
use crate::interfaces::netlink::real;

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

/// The short path of a call that has one buffer and asks for nothing special.
#[inline(always)]
unsafe fn send_short(
    socket: Peeked,
    buffer: *const c_void,
    len: usize,
    flags: c_int,
) -> Option<usize> {
    let is_plain = flags & !(libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) == 0;
    (is_plain && len <= MAX_TRANSFER).then_some(())?;
    socket.handle.send_short(&mut slice(buffer.cast::<u8>(), len).ok()?, || socket.is_current())
}

#[inline(never)]
unsafe fn transmit(socket: &Socket, message: &msghdr, flags: c_int) -> Result<isize, EarlyExit> {
    if flags & libc::MSG_OOB != 0 {
        return Err(Errno::OPNOTSUPP.into());
    }
    let parts = &mut IoVecs::new(message.msg_iov, message.msg_iovlen)?;
    let sent = match socket.protocol() {
        Protocol::Tcp => {
            if flags & libc::MSG_FASTOPEN != 0 {
                // This is what Linux does for a server that has given it no Fast Open cookie.
                lifecycle::connect_socket(
                    socket,
                    RawAddress::new(message.msg_name.cast(), message.msg_namelen)?,
                )?;
            }
            raise_if_broken(socket.send(parts, to_flags(flags)), flags)
        }
        Protocol::Udp => datagrams::send(socket, message, flags, parts),
    }?;
    if flags & libc::MSG_ZEROCOPY != 0 && sent > 0 {
        socket.complete_zerocopy();
    }
    Ok(sent as isize)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn write(
    fd: c_int,
    buffer: *const c_void,
    len: usize,
) -> isize {
    let in_kernel = move || real::write(fd, buffer, len);
    let short = move |socket| send_short(socket, buffer, len, 0);
    on_socket_short(fd, in_kernel, short, move |socket| {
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
    let short = move |socket: Peeked| {
        let parts = &mut IoVecs::new(parts, count as usize).ok()?;
        socket.handle.send_short(parts, || socket.is_current())
    };
    on_socket_short(fd, in_kernel, short, move |socket| write_parts(socket, parts, count, 0))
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
    let short = move |socket| send_short(socket, buffer, len, flags);
    on_socket_short(fd, in_kernel, short, move |socket| {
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
    check_part_count(message)?;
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
