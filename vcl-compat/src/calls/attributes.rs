//! `vppcom_session_attr`.

use std::ffi::{c_int, c_void};
use std::net::SocketAddr;

use fastsock_session::Errno;
use fastsock_session::client::ConnectState;
use fastsock_session::shared::Opt;
use zerocopy::try_transmute;

use super::to_c;
use crate::abi::vppcom_attr_op_t::{self, *};
use crate::abi::vppcom_endpt_t;
use crate::abi::vppcom_proto_t::VPPCOM_PROTO_TLS;
use crate::app::App;
use crate::endpoint;
use crate::session::Session;
use crate::worker::with_session;

/// Carries out a `vppcom_attr_op_t`. A setter needs `*len` to be its value's size; a getter needs
/// at least that, and stores it. `GET_NREAD` and `GET_NWRITE` take no buffer and return a count.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_session_attr(
    handle: u32,
    operation: u32,
    buffer: *mut c_void,
    len: *mut u32,
) -> c_int {
    to_c(with_session(handle, |session, app| {
        let value = Value { buffer, len };
        match try_transmute!(operation).map_err(|_| Errno::INVAL)? {
            VPPCOM_ATTR_GET_NREAD => bytes_to_read(session),
            VPPCOM_ATTR_GET_NWRITE => room_to_write(session),
            operation => match get_number(session, app, operation) {
                Some(number) => value.put(number?),
                None => apply(session, app, operation, value),
            }
            .map(|()| 0),
        }
    }))
}

fn check_connection(session: &Session) -> Result<(), Errno> {
    match session.socket.connect_state() {
        ConnectState::Broken => Err(Errno::CONNRESET),
        ConnectState::Refused => Err(Errno::NOTCONN),
        ConnectState::Unconnected if !session.is_udp() => Err(Errno::NOTCONN),
        _ => Ok(()),
    }
}

fn bytes_to_read(session: &Session) -> Result<usize, Errno> {
    match session.is_listener() {
        true => Ok(session.backlog()),
        false if session.readable() > 0 => Ok(session.readable()),
        false => check_connection(session).map(|()| 0),
    }
}

fn room_to_write(session: &Session) -> Result<usize, Errno> {
    check_connection(session)?;
    let capacity = session.socket.options().capacity(Opt::SendBuffer);
    let is_connecting = session.socket.connect_state() == ConnectState::Connecting;
    Ok(if is_connecting { 0 } else { capacity.saturating_sub(session.socket.queues().unsent) })
}

/// Answers the getters whose value has 32 bits. Returns `None` for any other operation.
fn get_number(
    session: &mut Session,
    app: &App,
    operation: vppcom_attr_op_t,
) -> Option<Result<i32, Errno>> {
    let (socket, options) = (session.socket.handle(), session.socket.options());
    Some(Ok(match operation {
        VPPCOM_ATTR_GET_FLAGS if !session.is_blocking => libc::O_RDWR | libc::O_NONBLOCK,
        VPPCOM_ATTR_GET_FLAGS => libc::O_RDWR,
        VPPCOM_ATTR_GET_PROTOCOL => session.protocol as i32,
        VPPCOM_ATTR_GET_LISTEN => session.is_listener().into(),
        VPPCOM_ATTR_GET_ERROR => session.note_error(app).map_or(0, Errno::raw_os_error),
        VPPCOM_ATTR_GET_TX_FIFO_LEN => options.capacity(Opt::SendBuffer) as i32,
        VPPCOM_ATTR_GET_RX_FIFO_LEN => options.capacity(Opt::ReceiveBuffer) as i32,
        VPPCOM_ATTR_GET_REUSEADDR => session.stored.reuse_address.into(),
        VPPCOM_ATTR_GET_REUSEPORT => session.stored.reuse_port.into(),
        VPPCOM_ATTR_GET_V6ONLY => session.stored.v6_only.into(),
        VPPCOM_ATTR_GET_TCP_NODELAY => session.stored.no_delay.into(),
        VPPCOM_ATTR_GET_STREAM_FLAGS => session.stored.stream_flags as i32,
        VPPCOM_ATTR_GET_BROADCAST => options.get(Opt::Broadcast),
        VPPCOM_ATTR_GET_KEEPALIVE => options.get(Opt::Keepalive),
        VPPCOM_ATTR_GET_TCP_KEEPIDLE => options.get(Opt::KeepaliveIdle),
        VPPCOM_ATTR_GET_TCP_KEEPINTVL => options.get(Opt::KeepaliveInterval),
        VPPCOM_ATTR_GET_IP_PKTINFO => options.get(Opt::PacketInfo),
        VPPCOM_ATTR_GET_TCP_USER_MSS if session.is_udp() => return Some(Err(Errno::NOPROTOOPT)),
        VPPCOM_ATTR_GET_TCP_USER_MSS if socket.connect_state() == ConnectState::Connected => {
            return Some(socket.tcp_info().map(|info| info.send_mss as i32));
        }
        VPPCOM_ATTR_GET_TCP_USER_MSS => options.get(Opt::MaxSegment),
        VPPCOM_ATTR_GET_VRF => 0,
        VPPCOM_ATTR_GET_DOMAIN if socket.is_ipv6() => libc::AF_INET6,
        VPPCOM_ATTR_GET_DOMAIN if !socket.is_bound() && session.local.is_none() => libc::AF_INET6,
        VPPCOM_ATTR_GET_DOMAIN => libc::AF_INET,
        VPPCOM_ATTR_GET_NWRITEQ => socket.queues().unsent as i32,
        _ => return None,
    }))
}

/// Carries out the operations that [`get_number`] does not handle.
unsafe fn apply(
    session: &mut Session,
    app: &App,
    operation: vppcom_attr_op_t,
    value: Value,
) -> Result<(), Errno> {
    let socket = session.socket.handle();
    let set = |option| socket.set_option(option, value.take()?);
    let flag = || value.take::<i32>().map(|number| number != 0);
    match operation {
        VPPCOM_ATTR_SET_FLAGS => session.is_blocking = value.take::<i32>()? & libc::O_NONBLOCK == 0,
        VPPCOM_ATTR_GET_LCL_ADDR => value.put_address(session.local_address())?,
        VPPCOM_ATTR_GET_PEER_ADDR => {
            value.put_address(session.remote.unwrap_or(socket.wildcard()))?
        }
        VPPCOM_ATTR_SET_LCL_ADDR => session.set_local(endpoint::read(value.room()?)?)?,
        VPPCOM_ATTR_SET_TX_FIFO_LEN => socket.set_capacity(Opt::SendBuffer, value.take()?),
        VPPCOM_ATTR_SET_RX_FIFO_LEN => socket.set_capacity(Opt::ReceiveBuffer, value.take()?),
        VPPCOM_ATTR_SET_REUSEADDR => session.stored.reuse_address = flag()?,
        VPPCOM_ATTR_SET_REUSEPORT => session.stored.reuse_port = flag()?,
        VPPCOM_ATTR_SET_V6ONLY => session.stored.v6_only = flag()?,
        VPPCOM_ATTR_SET_TCP_NODELAY => session.stored.no_delay = flag()?,
        VPPCOM_ATTR_SET_STREAM_FLAGS => session.stored.stream_flags = value.take()?,
        VPPCOM_ATTR_SET_BROADCAST => set(Opt::Broadcast)?,
        VPPCOM_ATTR_SET_KEEPALIVE => set(Opt::Keepalive)?,
        VPPCOM_ATTR_SET_TCP_KEEPIDLE => set(Opt::KeepaliveIdle)?,
        VPPCOM_ATTR_SET_TCP_KEEPINTVL => set(Opt::KeepaliveInterval)?,
        VPPCOM_ATTR_SET_IP_PKTINFO => set(Opt::PacketInfo)?,
        VPPCOM_ATTR_SET_TCP_USER_MSS if session.is_udp() => return Err(Errno::NOPROTOOPT),
        VPPCOM_ATTR_SET_TCP_USER_MSS => set(Opt::MaxSegment)?,
        VPPCOM_ATTR_SET_CONNECTED => session.accepts_peers = true,
        VPPCOM_ATTR_SET_CKPAIR => {
            let is_usable =
                |&index: &u32| session.protocol == VPPCOM_PROTO_TLS && app.has_certificate(index);
            session.certificate = Some(value.take()?).filter(is_usable).ok_or(Errno::INVAL)?;
        }
        VPPCOM_ATTR_SET_DSCP => {
            let point = Some(value.room::<u8>()?.read()).filter(|&point| point < 64);
            socket.set_option(Opt::Tos, i32::from(point.ok_or(Errno::INVAL)?) << 2)?;
        }
        VPPCOM_ATTR_GET_COOKIE => value.put(0u64)?,
        VPPCOM_ATTR_SET_COOKIE => _ = value.take::<u64>()?,
        VPPCOM_ATTR_SET_VRF if !flag()? => {}
        VPPCOM_ATTR_SET_VRF | VPPCOM_ATTR_SET_ENDPT_EXT_CFG => return Err(Errno::OPNOTSUPP),
        VPPCOM_ATTR_GET_APP_PROTO_ERR_CODE | VPPCOM_ATTR_SET_APP_PROTO_ERR_CODE => {
            return Err(Errno::NOPROTOOPT);
        }
        // This includes `GET_ORIGINAL_DST`, because the stack never translates addresses.
        _ => return Err(Errno::INVAL),
    }
    Ok(())
}

/// The caller's buffer, which need not be aligned.
#[derive(Clone, Copy)]
struct Value {
    buffer: *mut c_void,
    len: *mut u32,
}

impl Value {
    unsafe fn room<T>(self) -> Result<*mut T, Errno> {
        let fits = self.len.as_ref().is_some_and(|&len| len as usize >= size_of::<T>());
        (fits && !self.buffer.is_null()).then_some(self.buffer.cast()).ok_or(Errno::INVAL)
    }

    unsafe fn take<T>(self) -> Result<T, Errno> {
        let place = self.room::<T>()?;
        (*self.len as usize == size_of::<T>()).then(|| place.read_unaligned()).ok_or(Errno::INVAL)
    }

    unsafe fn put<T>(self, value: T) -> Result<(), Errno> {
        self.room::<T>()?.write_unaligned(value);
        *self.len = size_of::<T>() as u32;
        Ok(())
    }

    unsafe fn put_address(self, address: SocketAddr) -> Result<(), Errno> {
        let place = self.room::<vppcom_endpt_t>()?;
        if (*place).ip.is_null() {
            return Err(Errno::INVAL);
        }
        endpoint::write(place, address);
        *self.len = size_of::<vppcom_endpt_t>() as u32;
        Ok(())
    }
}
