//! The kernel half of a wildcard socket: a kernel socket on the same port, for traffic that never
//! reaches the stack.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use fastsock_session::client::{CallError, Handle};
use fastsock_session::shared::Opt;
use fastsock_session::{Errno, Protocol};

use crate::abi::address::Encoded;
use crate::abi::raw_syscall::system_call;
use crate::fd::table;
use crate::kernel::fallback::kernel_socket_like;
use crate::settings;

/// How many ports to try before giving up on one that is free on both sides.
const PORT_ATTEMPTS: usize = 16;

/// Binds on the stack and, where it can, in the kernel too. `local` is the wildcard, a group, or an
/// address that neither side has yet.
pub(crate) fn bind_both(socket: &Handle, local: SocketAddr) -> Result<(), Errno> {
    if local.port() == 0 && socket.options().is_on(Opt::BindWithoutPort) {
        return socket.bind(local);
    }
    if local.port() == 0 && !socket.kernel_half().is_set() {
        for _ in 0..PORT_ATTEMPTS {
            let Ok((half, port)) = bound_kernel_socket(socket, local) else { break };
            match socket.bind(SocketAddr::new(local.ip(), port)) {
                Err(Errno::ADDRINUSE) => {}
                bound => return bound.and_then(|()| add_half(socket, half)),
            }
        }
        return socket.bind(local);
    }
    socket.bind(local)?;
    bind_half(socket)
}

/// Gives an unbound socket an ephemeral port, which is the same on both sides if it can be.
pub(crate) fn take_port_on_both(socket: &Handle) -> Result<(), Errno> {
    match socket.options().is_on(Opt::BindWithoutPort) {
        true => socket.ensure_bound().and_then(|()| bind_half(socket)),
        false => bind_both(socket, socket.wildcard()),
    }
}

/// Binds a kernel half to the address that the socket has on the stack. A multicast join may have made
/// that half already.
fn bind_half(socket: &Handle) -> Result<(), Errno> {
    let local = socket.local_address()?;
    let bound = match socket.kernel_half().get() {
        Some(half) => bind_in_kernel(socket, half.as_fd(), local),
        None => bound_kernel_socket(socket, local).and_then(|(half, _)| add_half(socket, half)),
    };
    if let Err(error) = bound {
        drop_half(socket);
        // The kernel need not know the broadcast addresses of the stack's subnets.
        if error != Errno::ADDRNOTAVAIL {
            warn_stack_only(local.port(), error);
        }
    }
    Ok(())
}

pub(crate) fn listen_on_half(socket: &Handle, backlog: c_int) {
    let Some(half) = socket.kernel_half().get() else { return };
    if let Err(error) = rustix::net::listen(half, backlog) {
        drop_half(socket);
        warn_stack_only(socket.local_address().map_or(0, |local| local.port()), error);
    }
}

/// Gives a UDP socket a kernel half if it has none, so that it can send to destinations that only
/// the kernel reaches.
pub(crate) fn ensure_half(socket: &Handle) -> Result<(), Errno> {
    if !socket.is_bound() {
        take_port_on_both(socket)?;
    }
    if !socket.kernel_half().is_set() {
        let same_port = bound_kernel_socket(socket, socket.local_address()?);
        add_half(socket, same_port.or_else(|_| bound_kernel_socket(socket, socket.wildcard()))?.0)?;
    }
    Ok(())
}

/// Gives a UDP socket a kernel half to hold a multicast membership. The half of an undecided socket stays
/// unbound.
pub(crate) fn ensure_half_to_join(socket: &Handle) -> Result<(), Errno> {
    match socket.kernel_half().is_set() {
        true => Ok(()),
        false if socket.is_named() || socket.has_peer() => Err(Errno::NODEV),
        false if socket.is_bound() => ensure_half(socket),
        false => add_half(socket, kernel_socket_like(socket)?),
    }
}

pub(crate) fn drop_half(socket: &Handle) {
    if socket.kernel_half().is_set() {
        table::lock().epolls().iter().for_each(|(fd, epoll)| epoll.remove_half(*fd, socket));
        socket.kernel_half().close();
    }
}

/// Tries the stack and then the kernel half. One call in 16 tries the kernel first, so that a busy
/// stack cannot starve it.
pub(crate) fn from_either<T>(
    mut stack: impl FnMut() -> Result<T, CallError>,
    mut kernel: impl FnMut() -> Result<T, CallError>,
) -> Result<T, CallError> {
    static TURN: AtomicU8 = AtomicU8::new(0);
    let (first, second): (&mut dyn FnMut() -> _, &mut dyn FnMut() -> _) =
        match TURN.fetch_add(1, Relaxed) % 16 {
            0 => (&mut kernel, &mut stack),
            _ => (&mut stack, &mut kernel),
        };
    first().or_else(|error| if error == CallError::AGAIN { second() } else { Err(error) })
}

fn add_half(socket: &Handle, half: OwnedFd) -> Result<(), Errno> {
    socket.kernel_half().set(half)?;
    socket.is_half_nonblocking.store(true, Relaxed);
    table::lock().epolls().iter().for_each(|(fd, epoll)| epoll.add_half(*fd, socket));
    if socket.protocol() == Protocol::Udp {
        socket.wake_waiters();
    }
    Ok(())
}

fn bound_kernel_socket(socket: &Handle, local: SocketAddr) -> Result<(OwnedFd, u16), Errno> {
    let kernel_socket = kernel_socket_like(socket)?;
    bind_in_kernel(socket, kernel_socket.as_fd(), local)?;
    let port = SocketAddr::try_from(rustix::net::getsockname(&kernel_socket)?)?.port();
    Ok((kernel_socket, port))
}

fn bind_in_kernel(socket: &Handle, half: BorrowedFd, local: SocketAddr) -> Result<(), Errno> {
    let address = Encoded::new(local, socket.is_ipv6());
    let bytes = address.bytes();
    // SAFETY: the kernel reads only `bytes`.
    unsafe {
        system_call(
            libc::SYS_bind,
            [half.as_raw_fd() as usize, bytes.as_ptr() as usize, bytes.len()],
        )
    }
    .map(drop)
}

fn warn_stack_only(port: u16, error: Errno) {
    settings::warn(format_args!("port {port} is heard on the stack alone; in the kernel: {error}"));
}
