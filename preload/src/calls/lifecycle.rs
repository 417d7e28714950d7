//! Creating, binding, connecting and accepting sockets.

use std::ffi::c_int;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use fastsock_session::client::{CallError, Socket};
use fastsock_session::shared::Opt;
use fastsock_session::{Errno, Interface, Protocol};
use libc::{SOCK_CLOEXEC, SOCK_NONBLOCK, sockaddr, socklen_t};

use crate::abi::address::{self, RawAddress, with_socket_scope};
use crate::abi::errno::{errno, fail};
use crate::abi::raw_syscall::system_call;
use crate::entry::{EarlyExit, call, on_socket, on_socket_cancellable};
use crate::fd::placeholder::Placeholder;
use crate::fd::table::note_kernel_descriptor;
use crate::interfaces::netlink::real;
use crate::kernel::fallback::{self, Placement};
use crate::kernel::{early_server, half, notices};
use crate::vfork::is_vfork_child;
use crate::wait::poll;
use crate::{attach, settings, tls};

const FLAGS: c_int = SOCK_CLOEXEC | SOCK_NONBLOCK;

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn socket(domain: c_int, kind: c_int, number: c_int) -> c_int {
    let in_kernel =
        || early_server::note_new(note_kernel_descriptor(real::socket(domain, kind, number)));
    let in_kernel = || real::note_socket(in_kernel(), domain, number);
    let protocol = match (kind & !FLAGS, number) {
        _ if domain != libc::AF_INET && domain != libc::AF_INET6 || is_vfork_child() => {
            return in_kernel();
        }
        (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => Protocol::Tcp,
        (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => Protocol::Udp,
        // Refuse MPTCP, so that programs fall back to plain TCP, which runs on the stack.
        (libc::SOCK_STREAM, libc::IPPROTO_MPTCP) if !fallback::is_allowed() => {
            return fail(Errno::PROTONOSUPPORT);
        }
        _ => return in_kernel(),
    };
    call(in_kernel, || {
        let without =
            || if fallback::is_allowed() { EarlyExit::InKernel } else { Errno::NETDOWN.into() };
        let attachment = attach::own(true).ok_or_else(without)?;
        let placeholder = Placeholder::new(kind & SOCK_CLOEXEC != 0)?;
        let socket = Socket::open(attachment, protocol, domain == libc::AF_INET6)?;
        settings::get().vcl.size_buffers(&socket);
        Ok(install(placeholder, socket, kind))
    })
}

fn install(placeholder: Placeholder, socket: Socket, flags: c_int) -> c_int {
    if flags & SOCK_NONBLOCK != 0 {
        socket.set_nonblocking(true);
    }
    let fd = placeholder.assign(socket);
    super::streams::follow_descriptor(fd);
    fd
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn bind(
    fd: c_int,
    address: *const sockaddr,
    len: socklen_t,
) -> c_int {
    let in_kernel = || {
        let outcome = real::bind(fd, address, len);
        // Both families have the port at the same offset.
        let has_port = || len >= 4 && address.cast::<u16>().add(1).read_unaligned() != 0;
        if outcome == 0 && has_port() {
            early_server::adopt(fd, None);
            notices::after_serving(fd, false);
        }
        outcome
    };
    on_socket(fd, in_kernel, |socket| {
        let given = RawAddress::new(address, len)?;
        let local = given.to_local(socket)?;
        let bind = || match fallback::placement(socket, local.ip()) {
            Placement::Stack => socket.bind(local).map(|()| half::drop_half(socket)),
            Placement::Both => half::bind_both(socket, local),
            Placement::Kernel(reason) => {
                let arguments =
                    |to: BorrowedFd| [to.as_raw_fd() as usize, address as usize, len as usize];
                fallback::move_if(socket, reason, |to| {
                    system_call(libc::SYS_bind, arguments(to)).map(drop)
                })?;
                if local.port() != 0 {
                    notices::after_serving(fd, false);
                }
                Ok(())
            }
        };
        within_scope(socket, given.scope(), bind)?;
        Ok(0)
    })
}

/// As on Linux, a scope id binds the socket to its interface, unless `call` fails at once.
fn within_scope<E: From<Errno>>(
    socket: &Socket,
    scope: Interface,
    call: impl FnOnce() -> Result<(), E>,
) -> Result<(), E> {
    let before = socket.options().bound_interface();
    if scope.is_any() || scope == before {
        return call();
    }
    before.is_any().then_some(()).ok_or(Errno::INVAL)?;
    socket.options().set(Opt::BoundInterface, scope.0 as i32)?;
    call().inspect_err(|_| {
        if !socket.has_peer() {
            let _ = socket.options().set(Opt::BoundInterface, 0);
        }
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn listen(fd: c_int, backlog: c_int) -> c_int {
    let in_kernel = || {
        let outcome = real::listen(fd, backlog);
        if outcome == 0 {
            early_server::adopt(fd, Some(backlog));
            notices::after_serving(fd, true);
        }
        outcome
    };
    on_socket(fd, in_kernel, |socket| {
        if fallback::is_allowed()
            && !socket.is_bound()
            && !socket.is_named()
            && socket.protocol() == Protocol::Tcp
        {
            match fallback::placement(socket, socket.wildcard().ip()) {
                Placement::Kernel(reason) => return Err(fallback::move_to_kernel(socket, reason)),
                _ => half::take_port_on_both(socket)?,
            }
        }
        tls::before_listen(socket)?;
        socket.listen(backlog)?;
        half::listen_on_half(socket, backlog);
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn connect(
    fd: c_int,
    address: *const sockaddr,
    len: socklen_t,
) -> c_int {
    let in_kernel = || {
        let outcome = real::connect(fd, address, len);
        if (outcome == 0 || errno() == libc::EINPROGRESS)
            && let Some(remote) = RawAddress::new(address, len).ok().and_then(|it| it.to_ip())
        {
            notices::after_connecting(fd, remote);
        }
        outcome
    };
    on_socket_cancellable(fd, in_kernel, |socket| {
        connect_socket(socket, RawAddress::new(address, len)?).map(|()| 0)
    })
}

pub(super) fn connect_socket(socket: &Socket, given: RawAddress) -> Result<(), EarlyExit> {
    if given.is_unspecified_family() {
        return Ok(socket.disconnect()?);
    }
    let remote = given.to_destination(socket)?;
    within_scope(socket, given.scope(), || {
        if let Some(reason) = fallback::reason_for_destination(socket, remote) {
            return Err(fallback::move_to_kernel(socket, reason));
        }
        if !socket.is_listening() {
            half::drop_half(socket);
        }
        tls::before_connect(socket)?;
        Ok(socket.connect(remote)?)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn accept(
    fd: c_int,
    peer: *mut sockaddr,
    len: *mut socklen_t,
) -> c_int {
    let in_kernel = || accepted_in_kernel(real::accept(fd, peer, len));
    on_socket_cancellable(fd, in_kernel, |listener| {
        Ok(AcceptCall { peer, len, flags: 0 }.on(fd, listener)?)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn accept4(
    fd: c_int,
    peer: *mut sockaddr,
    len: *mut socklen_t,
    flags: c_int,
) -> c_int {
    let in_kernel = || accepted_in_kernel(real::accept4(fd, peer, len, flags));
    on_socket_cancellable(fd, in_kernel, |listener| {
        Ok(AcceptCall { peer, len, flags }.on(fd, listener)?)
    })
}

unsafe fn accepted_in_kernel(fd: c_int) -> c_int {
    let is_tcp = || {
        // SAFETY: `accept` has just opened it.
        let protocol = rustix::net::sockopt::socket_protocol(unsafe { BorrowedFd::borrow_raw(fd) });
        protocol == Ok(Some(rustix::net::ipproto::TCP))
    };
    match (fd >= 0).then(|| tls::after_accept(is_tcp)) {
        Some(Err(error)) => {
            let _ = system_call(libc::SYS_close, [fd as usize]);
            fail(error)
        }
        _ => note_kernel_descriptor(fd),
    }
}

/// The arguments of one `accept` or `accept4` call.
struct AcceptCall {
    peer: *mut sockaddr,
    len: *mut socklen_t,
    flags: c_int,
}

impl AcceptCall {
    unsafe fn on(&self, fd: c_int, listener: &Socket) -> Result<c_int, CallError> {
        if self.flags & !FLAGS != 0 {
            return Err(Errno::INVAL.into());
        }
        if !listener.kernel_half().is_set() {
            return self.on_stack(listener, false);
        }
        poll::retry_blocking(
            fd,
            libc::POLLIN,
            !listener.is_nonblocking(),
            Opt::ReceiveTimeout,
            || half::from_either(|| self.on_stack(listener, true), || self.in_kernel(listener)),
        )
    }

    unsafe fn on_stack(&self, listener: &Socket, dont_wait: bool) -> Result<c_int, CallError> {
        let reserve = || Placeholder::new(self.flags & SOCK_CLOEXEC != 0);
        let (socket, placeholder) = listener.accept(dont_wait, reserve)?;
        tls::after_accept(|| !listener.is_tls())?;
        if !self.peer.is_null() {
            address::write(
                &socket,
                with_socket_scope(&socket, socket.accepted_from()),
                self.peer,
                self.len,
            )?;
        }
        Ok(install(placeholder, socket, self.flags))
    }

    unsafe fn in_kernel(&self, listener: &Socket) -> Result<c_int, CallError> {
        let half = listener.kernel_half().get().ok_or(Errno::AGAIN)?;
        if !early_server::may_accept(listener, half.as_fd()) {
            return Err(CallError::AGAIN);
        }
        let (half, flags) = (half.as_raw_fd() as usize, self.flags as usize);
        let fd =
            system_call(libc::SYS_accept4, [half, self.peer as usize, self.len as usize, flags])?;
        tls::after_accept(|| true).inspect_err(|_| _ = system_call(libc::SYS_close, [fd]))?;
        listener.attachment().count_kernel_half_use();
        Ok(note_kernel_descriptor(fd as c_int))
    }
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn shutdown(fd: c_int, how: c_int) -> c_int {
    let in_kernel = || real::shutdown(fd, how);
    on_socket(fd, in_kernel, |socket| {
        let (ours, theirs) = match how {
            libc::SHUT_RD => (Shutdown::Read, rustix::net::Shutdown::Read),
            libc::SHUT_WR => (Shutdown::Write, rustix::net::Shutdown::Write),
            libc::SHUT_RDWR => (Shutdown::Both, rustix::net::Shutdown::Both),
            _ => return Err(Errno::INVAL.into()),
        };
        let _ = socket.kernel_half().get().map(|half| rustix::net::shutdown(half, theirs));
        socket.shutdown(ours)?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn getsockname(
    fd: c_int,
    to: *mut sockaddr,
    len: *mut socklen_t,
) -> c_int {
    let in_kernel = || real::getsockname(fd, to, len);
    on_socket(fd, in_kernel, |socket| {
        address::write(socket, with_socket_scope(socket, socket.local_address()?), to, len)?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn getpeername(
    fd: c_int,
    to: *mut sockaddr,
    len: *mut socklen_t,
) -> c_int {
    let in_kernel = || real::getpeername(fd, to, len);
    on_socket(fd, in_kernel, |socket| {
        address::write(socket, with_socket_scope(socket, socket.remote_address()?), to, len)?;
        Ok(0)
    })
}
