//! Sending and receiving a UDP socket's messages, on the stack or through its kernel half.

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::ptr;

use fastsock_session::client::{CallError, Flags, Socket};
use fastsock_session::shared::Opt;
use fastsock_session::{DatagramInfo, Errno, ExtendedError};
use libc::{MSG_DONTWAIT, MSG_TRUNC, msghdr};

use crate::abi::address::{self, RawAddress, with_scope};
use crate::abi::ancillary;
use crate::abi::iovec::IoVecs;
use crate::abi::msghdr::{clear_metadata, to_flags, write_control};
use crate::abi::pointers::slice;
use crate::abi::raw_syscall::system_call;
use crate::kernel::{fallback, half, own_address};
use crate::wait::poll;

const READ_SHUT: u32 = libc::EPOLLRDHUP as u32;

pub(super) unsafe fn send(
    socket: &Socket,
    message: &msghdr,
    flags: c_int,
    parts: &mut IoVecs,
) -> Result<usize, CallError> {
    let how = to_flags(flags);
    if socket.is_corked() {
        let first =
            || addressed(socket, message).and_then(|(info, control)| control.map(|()| info));
        return socket.send_corked(&parts.to_vec()?, first, how);
    }
    let has_half = socket.kernel_half().is_set();
    if has_half && !socket.is_bound() {
        half::take_port_on_both(socket)?;
    }
    let (info, control) = match addressed(socket, message) {
        // The kernel half may have a corked datagram, whose first part named the destination.
        Err(Errno::DESTADDRREQ) if has_half => return send_in_kernel(socket, message, flags, how),
        addressed => addressed?,
    };
    if !message.msg_name.is_null() && fallback::reason_for_datagram(socket, &info).is_some() {
        return send_in_kernel(socket, message, flags, how);
    }
    control?;
    match socket.must_cork(how) {
        true => socket.send_corked(&parts.to_vec()?, || Ok(info), how),
        false => socket.send_datagram(parts, &info, how),
    }
}

/// Where and how a message goes, and whether the stack knows all of its control messages.
#[inline]
unsafe fn addressed(
    socket: &Socket,
    message: &msghdr,
) -> Result<(DatagramInfo, Result<(), Errno>), Errno> {
    let mut info = if message.msg_name.is_null() {
        socket.datagram_to(socket.default_destination()?)
    } else {
        let name = RawAddress::new(message.msg_name.cast(), message.msg_namelen)?;
        let remote = Some(name.to_destination(socket)?).filter(|to| to.port() != 0);
        let info = socket.datagram_to(remote.ok_or(Errno::INVAL)?);
        DatagramInfo { interface: name.scope().or(info.interface), ..info }
    };
    let control =
        ancillary::apply(slice(message.msg_control.cast(), message.msg_controllen)?, &mut info);
    Ok((info, control))
}

unsafe fn send_in_kernel(
    socket: &Socket,
    message: &msghdr,
    flags: c_int,
    how: Flags,
) -> Result<usize, CallError> {
    half::ensure_half(socket)?;
    socket.attachment().count_kernel_half_use();
    let (half, may_wait) = (socket.kernel_half(), !how.dont_wait && !socket.is_nonblocking());
    poll::retry_blocking(half.number(), libc::POLLOUT, may_wait, Opt::SendTimeout, || {
        // A lease must not be held while waiting.
        let half = half.get().ok_or(Errno::NETUNREACH)?;
        let arguments = [
            half.as_raw_fd() as usize,
            ptr::from_ref(message) as usize,
            // The session itself reports the completions of `MSG_ZEROCOPY`.
            (flags & !libc::MSG_ZEROCOPY | MSG_DONTWAIT) as usize,
        ];
        Ok(system_call(libc::SYS_sendmsg, arguments)?)
    })
}

/// Receives on a socket that has a kernel half, from whichever half has a datagram.
pub(super) unsafe fn receive_from_either(
    fd: c_int,
    socket: &Socket,
    message: *mut msghdr,
    flags: c_int,
) -> Result<usize, CallError> {
    let may_wait = flags & MSG_DONTWAIT == 0 && !socket.is_nonblocking();
    let room = (*message).msg_namelen;
    let note_sender = |is_on_stack| {
        let name = RawAddress::new((*message).msg_name.cast(), room.min((*message).msg_namelen));
        if let Ok(sender) = name.and_then(|name| name.to_destination(socket)) {
            own_address::note_sender(socket, sender, is_on_stack);
        }
    };
    let in_kernel = || {
        let len = receive_in_kernel(socket, message, flags)?;
        socket.attachment().count_kernel_half_use();
        note_sender(false);
        Ok(len)
    };
    let on_stack =
        || receive(socket, &mut *message, flags | MSG_DONTWAIT).inspect(|_| note_sender(true));
    poll::retry_blocking(
        fd,
        libc::POLLIN,
        may_wait,
        Opt::ReceiveTimeout,
        || match half::from_either(on_stack, in_kernel) {
            Err(CallError::AGAIN) if may_wait && socket.readiness(READ_SHUT) & READ_SHUT != 0 => {
                Ok(0)
            }
            received => received,
        },
    )
}

unsafe fn receive_in_kernel(
    socket: &Socket,
    message: *mut msghdr,
    flags: c_int,
) -> Result<usize, Errno> {
    let half = socket.kernel_half().get().ok_or(Errno::AGAIN)?;
    system_call(
        libc::SYS_recvmsg,
        [half.as_raw_fd() as usize, message as usize, (flags | MSG_DONTWAIT) as usize],
    )
}

pub(super) unsafe fn receive(
    socket: &Socket,
    message: &mut msghdr,
    flags: c_int,
) -> Result<usize, CallError> {
    let parts = &mut IoVecs::new(message.msg_iov, message.msg_iovlen)?;
    let Some(datagram) = socket.receive_datagram(parts, to_flags(flags))? else {
        clear_metadata(message);
        return Ok(0);
    };
    write_sender(socket, &datagram.info, message)?;
    write_control(message, |control| control.describe_datagram(socket, &datagram));
    message.msg_flags |= if datagram.copied < datagram.len { MSG_TRUNC } else { 0 };
    Ok(if flags & MSG_TRUNC == 0 { datagram.copied } else { datagram.len })
}

/// `MSG_ERRQUEUE`, which a TCP socket has too.
#[cold]
pub(super) unsafe fn receive_error(
    socket: &Socket,
    message: &mut msghdr,
    flags: c_int,
) -> Result<usize, Errno> {
    let received =
        match socket.receive_error(&mut IoVecs::new(message.msg_iov, message.msg_iovlen)?) {
            Err(Errno::AGAIN) => return receive_in_kernel(socket, message, flags),
            received => received?,
        };
    if received.entry.error.origin < ExtendedError::TIMESTAMPING {
        write_sender(socket, &received.entry.info, message)?;
    } else if !message.msg_name.is_null() {
        message.msg_namelen = 0;
    }
    write_control(message, |control| control.describe_error(socket, &received));
    message.msg_flags |=
        libc::MSG_ERRQUEUE | if received.copied < received.len { MSG_TRUNC } else { 0 };
    Ok(received.copied)
}

#[inline]
unsafe fn write_sender(
    socket: &Socket,
    info: &DatagramInfo,
    message: &mut msghdr,
) -> Result<(), Errno> {
    if message.msg_name.is_null() {
        return Ok(());
    }
    let sender = with_scope(info.remote, info.interface);
    address::write(socket, sender, message.msg_name.cast(), &mut message.msg_namelen)
}
