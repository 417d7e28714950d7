//! Reading an option.

use std::ffi::c_int;
use std::os::fd::AsFd;

use fastsock_session::client::Socket;
use fastsock_session::shared::Opt;
use fastsock_session::{DatagramInfo, Errno, Protocol};
use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET};
use zerocopy::IntoBytes;

use super::{device, has_level};
use crate::abi::address::{self, Encoded};
use crate::abi::ancillary::Writer;
use crate::abi::option_values::{Value, encode};
use crate::abi::tcp_info::ExtendedTcpInfo;
use crate::kernel::fallback;
use crate::tls;

/// The MSS that Linux reports before a socket is connected.
const DEFAULT_MSS: i32 = 536;

pub(super) fn get(
    socket: &Socket,
    level: c_int,
    name: c_int,
    room: &mut [u8],
) -> Result<usize, Errno> {
    if !has_level(socket, level) {
        return Err(if socket.is_ipv6() { Errno::NOPROTOOPT } else { Errno::OPNOTSUPP });
    }
    let value = match (level, name) {
        (IPPROTO_TCP, libc::TCP_INFO) => {
            return Ok(write(ExtendedTcpInfo::new(socket)?.bytes(room.len()), room));
        }
        (SOL_SOCKET, libc::SO_BINDTODEVICE) => return device::bound_name(socket, room),
        (IPPROTO_IP, libc::IP_PKTOPTIONS) | (IPPROTO_IPV6, libc::IPV6_2292PKTOPTIONS) => {
            return packet_options(socket, room);
        }
        (SOL_SOCKET, libc::SO_PEERNAME) => {
            let peer = address::with_socket_scope(socket, socket.remote_address()?);
            Value::of(Encoded::new(peer, socket.is_ipv6()).bytes())
        }
        (IPPROTO_IPV6, libc::IPV6_PATHMTU) => Value::of(&[0, 0, 0, 0, 0, 0, 0, socket.path_mtu()?]),
        (SOL_SOCKET, libc::SO_COOKIE) if room.len() < 8 => return Err(Errno::INVAL),
        (SOL_SOCKET, libc::SO_COOKIE) => Value::of(&socket.inode()),
        (SOL_SOCKET, libc::SO_MEMINFO) => Value::of(&memory_info(socket)),
        (SOL_SOCKET, libc::SO_MAX_PACING_RATE) if room.len() < 8 => {
            Value::of(&u32::try_from(socket.options().max_pacing_rate()).unwrap_or(u32::MAX))
        }
        (IPPROTO_IP, libc::IP_MULTICAST_IF) => {
            Value::of(&socket.options().get(Opt::MulticastSource))
        }
        _ => match (number(socket, level, name)?, Opt::find(level, name)) {
            (Some(number), _) => Value::of(&number),
            (None, Some(option)) => encode(socket.options(), option),
            (None, None) => return kernel_default(socket, level, name, room),
        },
    };
    // ip(7): a small value is given as one byte if the buffer is shorter than an `int`.
    match value.bytes() {
        &[byte, 0, 0, 0] if level == IPPROTO_IP && room.len() < 4 => Ok(write(&[byte], room)),
        bytes => Ok(write(bytes, room)),
    }
}

fn write(bytes: &[u8], room: &mut [u8]) -> usize {
    let len = bytes.len().min(room.len());
    room[..len].copy_from_slice(&bytes[..len]);
    len
}

/// An option that the stack lacks cannot have been set.
fn kernel_default(
    socket: &Socket,
    level: c_int,
    name: c_int,
    room: &mut [u8],
) -> Result<usize, Errno> {
    match socket.kernel_half().get() {
        Some(half) => fallback::get_option(half.as_fd(), level, name, room),
        None => {
            fallback::get_option(fallback::new_kernel_socket(socket)?.as_fd(), level, name, room)
        }
    }
}

/// The options whose values come from the socket's state.
fn number(socket: &Socket, level: c_int, name: c_int) -> Result<Option<c_int>, Errno> {
    let (options, by_protocol) =
        (socket.options(), |tcp, udp| if socket.protocol() == Protocol::Tcp { tcp } else { udp });
    Ok(Some(match (level, name) {
        (SOL_SOCKET, libc::SO_ERROR) => take_error(socket),
        (SOL_SOCKET, libc::SO_TYPE) => by_protocol(libc::SOCK_STREAM, libc::SOCK_DGRAM),
        (SOL_SOCKET, libc::SO_PROTOCOL) => by_protocol(IPPROTO_TCP, libc::IPPROTO_UDP),
        (SOL_SOCKET, libc::SO_DOMAIN) if socket.is_ipv6() => libc::AF_INET6,
        (SOL_SOCKET, libc::SO_DOMAIN) => libc::AF_INET,
        (SOL_SOCKET, libc::SO_ACCEPTCONN) => socket.is_listening().into(),
        (SOL_SOCKET, libc::SO_SNDBUF) => options.capacity(Opt::SendBuffer) as i32,
        (SOL_SOCKET, libc::SO_RCVBUF) => options.capacity(Opt::ReceiveBuffer) as i32,
        (SOL_SOCKET, libc::SO_SNDBUFFORCE | libc::SO_RCVBUFFORCE) => return Err(Errno::NOPROTOOPT),
        (IPPROTO_TCP, libc::TCP_MAXSEG) if socket.remote_address().is_ok() => {
            socket.tcp_info()?.send_mss as i32
        }
        (IPPROTO_TCP, libc::TCP_MAXSEG) => {
            options.chosen_value(Opt::MaxSegment).unwrap_or(DEFAULT_MSS)
        }
        (IPPROTO_IP, libc::IP_MTU) | (IPPROTO_IPV6, libc::IPV6_MTU) => socket.path_mtu()? as i32,
        _ => return Ok(None),
    }))
}

fn take_error(socket: &Socket) -> c_int {
    let in_half = || rustix::net::sockopt::socket_error(socket.kernel_half().get()?).ok()?.err();
    let error = socket.take_error().or_else(in_half);
    if error == Some(Errno::KEYREJECTED) {
        tls::explain_refused_certificate();
    }
    error.map_or(0, Errno::raw_os_error)
}

/// The `SK_MEMINFO_*` figures, in their order.
fn memory_info(socket: &Socket) -> [u32; 9] {
    let (queues, capacity) = (socket.queues(), |buffer| socket.options().capacity(buffer) as u32);
    let (receive_buffer, send_buffer) = (capacity(Opt::ReceiveBuffer), capacity(Opt::SendBuffer));
    let (received, unsent) = (queues.received as u32, queues.unsent as u32);
    [received, receive_buffer, 0, send_buffer, 0, unsent, 0, 0, queues.drops]
}

/// `IP_PKTOPTIONS`: the control messages for the packet that completed a connection's handshake.
fn packet_options(socket: &Socket, room: &mut [u8]) -> Result<usize, Errno> {
    if socket.protocol() != Protocol::Tcp {
        return Err(Errno::NOPROTOOPT);
    }
    let (tcp, local) = (socket.tcp_info()?, socket.local_address()?);
    let info = DatagramInfo {
        local: local.ip(),
        interface: tcp.interface,
        hop_limit: tcp.received_hop_limit,
        traffic_class: tcp.received_traffic_class,
        ..DatagramInfo::to(local)
    };
    let mut control = Writer::new(room.as_mut_bytes());
    control.describe_packet(socket, &info);
    Ok(control.used)
}
