//! The calls that receive into memory. But for a short path, each is converted to a `msghdr`.

use std::ffi::{c_int, c_uint, c_void};
use std::time::Instant;

use fastsock_session::client::{CallError, Socket};
use fastsock_session::{Errno, Protocol};
use libc::{MSG_DONTWAIT, MSG_TRUNC, iovec, mmsghdr, msghdr, off_t, sockaddr, socklen_t, timespec};

use super::poll::duration;
use super::{aliases, datagrams};
use crate::abi::errno::with_errno_saved;
use crate::abi::iovec::{Discard, IoVecs, MAX_TRANSFER, single};
use crate::abi::msghdr::{
    batch, check_part_count, clear_metadata, control_of, each_message, plain, to_flags,
    vector_flags, write_control,
};
use crate::abi::pointers::{borrow_mut, slice, slice_mut};
use crate::entry::{EarlyExit, on_socket_cancellable, on_socket_short};
use crate::fd::lookup::Peeked;
use crate::handover;
use crate::interfaces::netlink::real;

/// The short path of a call that has one buffer and asks for nothing but bytes.
#[inline(always)]
unsafe fn receive_ready(
    socket: Peeked,
    buffer: *mut c_void,
    len: usize,
    flags: c_int,
) -> Option<usize> {
    (flags & !(MSG_DONTWAIT | libc::MSG_NOSIGNAL) == 0 && len <= MAX_TRANSFER).then_some(())?;
    let sink = &mut slice_mut(buffer.cast::<u8>(), len).ok()?;
    socket.handle.receive_ready(sink, || socket.is_current())
}

#[inline(never)]
unsafe fn receive_message(
    fd: c_int,
    socket: &Socket,
    message: &mut msghdr,
    flags: c_int,
) -> Result<isize, EarlyExit> {
    check_part_count(message)?;
    if flags & libc::MSG_ERRQUEUE != 0 {
        return Ok(datagrams::receive_error(socket, message, flags)? as isize);
    }
    let received = match (socket.protocol(), socket.kernel_half().is_set()) {
        (Protocol::Tcp, _) => receive_stream(socket, message, flags),
        (Protocol::Udp, false) => datagrams::receive(socket, message, flags),
        (Protocol::Udp, true) => datagrams::receive_from_either(fd, socket, message, flags),
    };
    Ok(received? as isize)
}

#[inline]
unsafe fn receive_stream(
    socket: &Socket,
    message: &mut msghdr,
    flags: c_int,
) -> Result<usize, CallError> {
    let count = match flags & (libc::MSG_OOB | MSG_TRUNC) {
        0 => {
            socket.receive(&mut IoVecs::new(message.msg_iov, message.msg_iovlen)?, to_flags(flags))
        }
        MSG_TRUNC => {
            let lengths =
                slice(message.msg_iov, message.msg_iovlen)?.iter().map(|part| part.iov_len);
            let total = lengths.fold(0, usize::saturating_add).min(MAX_TRANSFER);
            socket.receive(&mut Discard(total), to_flags(flags))
        }
        // Linux's error when no urgent data is waiting. The stack never has any.
        _ => Err(Errno::INVAL.into()),
    }?;
    let room = message.msg_controllen;
    clear_metadata(message);
    if room > 0 {
        message.msg_controllen = room;
        write_control(message, |control| control.describe_stream(socket, count));
    }
    Ok(count)
}

/// Receives for `read` and `readv`. Unlike `recv`, they return at once if the buffer is empty, and
/// consume nothing.
#[inline]
unsafe fn read_parts(
    fd: c_int,
    socket: &Socket,
    mut message: msghdr,
    flags: c_int,
) -> Result<isize, EarlyExit> {
    match IoVecs::new(message.msg_iov, message.msg_iovlen)?.len() {
        0 => Ok(0),
        _ => receive_message(fd, socket, &mut message, flags),
    }
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn read(fd: c_int, buffer: *mut c_void, len: usize) -> isize {
    let in_kernel = move || real::read(fd, buffer, len);
    let short = move |socket| receive_ready(socket, buffer, len, 0);
    on_socket_short(fd, in_kernel, short, move |socket| {
        read_parts(fd, socket, plain(&single(buffer, len), 1), 0)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn readv(
    fd: c_int,
    parts: *const iovec,
    count: c_int,
) -> isize {
    let in_kernel = move || real::readv(fd, parts, count);
    on_socket_cancellable(fd, in_kernel, move |socket| {
        read_parts(fd, socket, plain(parts, count as usize), 0)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn preadv2(
    fd: c_int,
    parts: *const iovec,
    count: c_int,
    offset: off_t,
    flags: c_int,
) -> isize {
    let in_kernel = || real::preadv2(fd, parts, count, offset, flags);
    on_socket_cancellable(fd, in_kernel, move |socket| {
        read_parts(fd, socket, plain(parts, count as usize), vector_flags(offset, flags)?)
    })
}

aliases!(preadv2: preadv64v2);

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn recv(
    fd: c_int,
    buffer: *mut c_void,
    len: usize,
    flags: c_int,
) -> isize {
    let in_kernel = move || real::recv(fd, buffer, len, flags);
    let short = move |socket| receive_ready(socket, buffer, len, flags);
    on_socket_short(fd, in_kernel, short, move |socket| {
        receive_message(fd, socket, &mut plain(&single(buffer, len), 1), flags)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn recvfrom(
    fd: c_int,
    buffer: *mut c_void,
    len: usize,
    flags: c_int,
    from: *mut sockaddr,
    from_len: *mut socklen_t,
) -> isize {
    let in_kernel = move || real::recvfrom(fd, buffer, len, flags, from, from_len);
    on_socket_cancellable(fd, in_kernel, move |socket| {
        let (part, mut unwanted) = (single(buffer, len), 0);
        let from_len = if from.is_null() { &mut unwanted } else { borrow_mut(from_len)? };
        let mut message =
            msghdr { msg_name: from.cast(), msg_namelen: *from_len, ..plain(&part, 1) };
        receive_message(fd, socket, &mut message, flags)
            .inspect(|_| *from_len = message.msg_namelen)
    })
}

unsafe fn adopt_rights(message: *const msghdr) {
    if !control_of(message).is_empty() {
        with_errno_saved(|| handover::adopt_rights(control_of(message)));
    }
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn recvmsg(
    fd: c_int,
    message: *mut msghdr,
    flags: c_int,
) -> isize {
    let in_kernel = || {
        let len = real::recvmsg(fd, message, flags);
        if len >= 0 {
            adopt_rights(message);
        }
        len
    };
    on_socket_cancellable(fd, in_kernel, move |socket| {
        receive_message(fd, socket, borrow_mut(message)?, flags)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn recvmmsg(
    fd: c_int,
    messages: *mut mmsghdr,
    count: c_uint,
    flags: c_int,
    timeout: *mut timespec,
) -> c_int {
    let in_kernel = || {
        let received = real::recvmmsg(fd, messages, count, flags, timeout);
        (0..received.max(0) as usize)
            .for_each(|index| adopt_rights(&(*messages.add(index)).msg_hdr));
        received
    };
    on_socket_cancellable(fd, in_kernel, move |socket| {
        let limit = duration(timeout)?.map(|limit| (Instant::now(), limit));
        let later = if flags & libc::MSG_WAITFORONE == 0 { 0 } else { MSG_DONTWAIT };
        let flags = flags & !libc::MSG_WAITFORONE;
        let received = each_message(batch(messages, count)?, |done, message| match limit {
            _ if done == 0 => receive_message(fd, socket, message, flags),
            // recvmmsg(2): the timeout is checked only between datagrams.
            Some((began, limit)) if began.elapsed() >= limit => Err(Errno::AGAIN.into()),
            // Leave the socket's error pending for the next call.
            _ if flags & libc::MSG_ERRQUEUE == 0 && socket.has_pending_error() => {
                Err(Errno::AGAIN.into())
            }
            _ => receive_message(fd, socket, message, flags | later),
        })?;
        if let Some((began, limit)) = limit {
            let left = limit.saturating_sub(began.elapsed());
            *timeout =
                timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos().into() };
        }
        Ok(received)
    })
}
