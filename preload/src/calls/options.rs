//! `getsockopt` and `setsockopt`. Each option either takes effect, is a documented hint that is
//! only stored, or is refused.

use std::ffi::{c_int, c_void};
use std::os::fd::AsFd;

use fastsock_session::client::Socket;
use fastsock_session::shared::{KernelReason, Opt};
use fastsock_session::{Errno, Protocol};
use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET, socklen_t};

use crate::abi::address::Encoded;
use crate::abi::option_values::{Value, decode, encode};
use crate::abi::pointers::{borrow_mut, slice, slice_mut};
use crate::abi::tcp_info::ExtendedTcpInfo;
use crate::entry::{EarlyExit, on_socket};
use crate::interfaces::netlink::real;
use crate::kernel::{early_server, fallback};
use crate::tls;

/// The MSS that Linux reports before a socket is connected.
const DEFAULT_MSS: i32 = 536;

fn has_level(socket: &Socket, level: c_int) -> bool {
    match level {
        IPPROTO_TCP => socket.protocol() == Protocol::Tcp,
        IPPROTO_IPV6 => socket.is_ipv6(),
        _ => true,
    }
}

fn find_option(socket: &Socket, level: c_int, name: c_int) -> Option<Opt> {
    match (level, name) {
        (SOL_SOCKET, libc::SO_SNDBUFFORCE) => Some(Opt::SendBuffer),
        (SOL_SOCKET, libc::SO_RCVBUFFORCE) => Some(Opt::ReceiveBuffer),
        _ => Opt::find(level, name).filter(|_| has_level(socket, level)),
    }
}

fn length(len: socklen_t) -> Result<usize, Errno> {
    usize::try_from(len as c_int).map_err(|_| Errno::INVAL)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn setsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *const c_void,
    len: socklen_t,
) -> c_int {
    let in_kernel = || {
        if Opt::find(level, name).is_none() && !is_multicast(level, name) {
            early_server::note_unsupported_option(fd);
        }
        real::setsockopt(fd, level, name, value, len)
    };
    on_socket(fd, in_kernel, |socket| {
        let value = slice(value.cast::<u8>(), length(len)?)?;
        let Some(option) = find_option(socket, level, name) else {
            return set_unknown(socket, level, name, value).map(|()| 0);
        };
        socket.set_option(option, decode(option, value)?)?;
        socket
            .kernel_half()
            .get()
            .inspect(|half| fallback::copy_option(socket, option, half.as_fd()));
        Ok(0)
    })
}

fn is_multicast(level: c_int, name: c_int) -> bool {
    match level {
        IPPROTO_IP => (libc::IP_MULTICAST_IF..=libc::IP_MULTICAST_ALL).contains(&name),
        IPPROTO_IPV6 => {
            (libc::IPV6_MULTICAST_IF..=libc::IPV6_DROP_MEMBERSHIP).contains(&name)
                || (libc::MCAST_JOIN_GROUP..=libc::MCAST_MSFILTER).contains(&name)
        }
        _ => false,
    }
}

/// Sets an option that the stack does not have. It is first tried on a kernel socket, which gives
/// the right error if the option or its value is invalid.
fn set_unknown(socket: &Socket, level: c_int, name: c_int, value: &[u8]) -> Result<(), EarlyExit> {
    if let Some(half) = socket.kernel_half().get().filter(|_| is_multicast(level, name)) {
        return Ok(fallback::set_option(half.as_fd(), level, name, value)?);
    }
    let (kernel_socket, mut default) = (fallback::new_kernel_socket(socket)?, [0; 64]);
    let default_len = fallback::get_option(kernel_socket.as_fd(), level, name, &mut default);
    fallback::set_option(kernel_socket.as_fd(), level, name, value)?;
    if default_len.is_ok_and(|len| default.get(..len) == Some(value)) {
        Ok(())
    } else if fallback::is_allowed() && (!socket.is_bound() || socket.attachment().is_offline()) {
        Err(fallback::move_to_kernel(socket, KernelReason::UnsupportedOption))
    } else {
        tracing::debug!("option {name} at level {level} is refused");
        Err(Errno::NOPROTOOPT.into())
    }
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn getsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *mut c_void,
    len: *mut socklen_t,
) -> c_int {
    let in_kernel = || real::getsockopt(fd, level, name, value, len);
    on_socket(fd, in_kernel, |socket| {
        let len = borrow_mut(len)?;
        *len = get(socket, level, name, slice_mut(value.cast(), length(*len)?)?)? as socklen_t;
        Ok(0)
    })
}

fn get(socket: &Socket, level: c_int, name: c_int, room: &mut [u8]) -> Result<usize, Errno> {
    let most = room.len();
    let mut write = |bytes: &[u8]| {
        let len = bytes.len().min(room.len());
        room[..len].copy_from_slice(&bytes[..len]);
        Ok(len)
    };
    if (level, name) == (IPPROTO_TCP, libc::TCP_INFO) && has_level(socket, level) {
        return write(
            ExtendedTcpInfo::new(&socket.tcp_info()?, socket.queues().unsent).bytes(most),
        );
    }
    match (level, name) {
        (SOL_SOCKET, libc::SO_PEERNAME) => {
            return write(Encoded::new(socket.remote_address()?, socket.is_ipv6()).bytes());
        }
        // The cookie would be that of a temporary kernel socket.
        (SOL_SOCKET, libc::SO_COOKIE) => return Err(Errno::NOPROTOOPT),
        _ => {}
    }
    if let Some(option) = find_option(socket, level, name) {
        return write(encode(option, current(socket, option)?).bytes());
    }
    if let Some(value) = read_only_option(socket, level, name)? {
        return write(Value::of(&value).bytes());
    }
    // Any other option was either set on the kernel half or still has its default.
    match socket.kernel_half().get() {
        Some(half) => fallback::get_option(half.as_fd(), level, name, room),
        None => {
            fallback::get_option(fallback::new_kernel_socket(socket)?.as_fd(), level, name, room)
        }
    }
}

fn current(socket: &Socket, option: Opt) -> Result<i32, Errno> {
    let options = socket.options();
    Ok(match option {
        Opt::SendBuffer | Opt::ReceiveBuffer => options.capacity(option) as i32,
        Opt::MaxSegment if socket.remote_address().is_ok() => socket.tcp_info()?.send_mss as i32,
        Opt::MaxSegment => options.chosen_value(option).unwrap_or(DEFAULT_MSS),
        _ => options.get(option),
    })
}

fn take_error(socket: &Socket) -> c_int {
    let error = socket.take_error();
    if error == Some(Errno::KEYREJECTED) {
        tls::explain_refused_certificate();
    }
    error.map_or(0, Errno::raw_os_error)
}

fn read_only_option(socket: &Socket, level: c_int, name: c_int) -> Result<Option<c_int>, Errno> {
    let by_protocol = |tcp, udp| if socket.protocol() == Protocol::Tcp { tcp } else { udp };
    Ok(Some(match (level, name) {
        (SOL_SOCKET, libc::SO_ERROR) => take_error(socket),
        (SOL_SOCKET, libc::SO_TYPE) => by_protocol(libc::SOCK_STREAM, libc::SOCK_DGRAM),
        (SOL_SOCKET, libc::SO_PROTOCOL) => by_protocol(IPPROTO_TCP, libc::IPPROTO_UDP),
        (SOL_SOCKET, libc::SO_DOMAIN) if socket.is_ipv6() => libc::AF_INET6,
        (SOL_SOCKET, libc::SO_DOMAIN) => libc::AF_INET,
        (SOL_SOCKET, libc::SO_ACCEPTCONN) => socket.is_listening().into(),
        (IPPROTO_IP, libc::IP_MTU) | (IPPROTO_IPV6, libc::IPV6_MTU) if has_level(socket, level) => {
            socket.remote_address()?;
            let local = socket.local_address()?.ip();
            let mut own = socket.attachment().prefixes();
            own.find(|prefix| prefix.address() == local).map_or(u16::MAX, |port| port.mtu).into()
        }
        _ => return Ok(None),
    }))
}
