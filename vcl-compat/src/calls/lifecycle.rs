//! Making, connecting, accepting and ending sessions.

use std::ffi::c_int;
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use fastsock_session::Errno;
use fastsock_session::client::ConnectState;
use zerocopy::try_transmute;

use super::names::protocol_name;
use super::to_c;
use crate::abi::vppcom_proto_t::*;
use crate::abi::{vcl_session_handle_t, vppcom_endpt_t};
use crate::reentry::Closing;
use crate::session::Session;
use crate::worker::{self, INDEX_BITS, INDEX_MASK, Worker, with_session};
use crate::{endpoint, waiting};

/// Returns a handle, or `VPPCOM_ENOTSUP` for a protocol other than TCP, UDP and TLS.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_session_create(protocol: u8, is_nonblocking: u8) -> c_int {
    to_c(worker::with(|worker| {
        let Ok(protocol @ (VPPCOM_PROTO_TCP | VPPCOM_PROTO_UDP | VPPCOM_PROTO_TLS)) =
            try_transmute!(u32::from(protocol))
        else {
            let name = protocol_name(protocol.into()).to_string_lossy();
            worker.app.warn(format!("protocol {name} is not supported: use TCP, UDP or TLS"));
            return Err(Errno::OPNOTSUPP);
        };
        if worker.attachment.has_died() && !worker.recover() {
            return Err(Errno::NETDOWN);
        }
        let mut session = Session::open(&worker.app, worker.attachment, protocol)?;
        session.is_blocking = is_nonblocking == 0;
        worker.add_session(session)
    }))
}

/// A UDP session is bound at once. For others a conflict shows when they listen or connect.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_session_bind(
    handle: u32,
    local: *mut vppcom_endpt_t,
) -> c_int {
    to_c(worker::with(|worker| {
        let (session, _) = worker.session_and_app(handle)?;
        session.set_local(endpoint::read(local)?)?;
        if session.is_udp() { listen(worker, handle) } else { Ok(()) }
    }))
}

/// The backlog is always the stack's largest.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_session_listen(handle: u32, _backlog: u32) -> c_int {
    to_c(worker::with(|worker| listen(worker, handle)))
}

fn listen(worker: &mut Worker, handle: u32) -> Result<(), Errno> {
    let (session, app) = worker.session_and_app(handle)?;
    session.listen(app, handle >> INDEX_BITS)?;
    worker.rearm(handle & INDEX_MASK)
}

/// Returns the new session's handle. `peer` may be null, and `flags` may hold `O_NONBLOCK`.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_session_accept(
    handle: u32,
    peer: *mut vppcom_endpt_t,
    flags: u32,
) -> c_int {
    to_c(waiting::retry_blocking(handle, |worker| {
        let mut session = worker.retry_across_restart(handle, |listener, _| listener.accept())?;
        let (listener, _) = worker.session_and_app(handle)?;
        session.is_blocking = flags & libc::O_NONBLOCK as u32 == 0;
        session.remote.inspect(|&remote| endpoint::write(peer, remote));
        session.lineage.listener = Some((handle & INDEX_MASK, listener.lineage.serial));
        let accepted = worker.add_session(session)?;
        let (listener, _) = worker.session_and_app(handle)?;
        listener.lineage.accepted += 1;
        // VCL has an edge for each connection, and programs accept one for each.
        if listener.watch.is_some_and(|watch| watch.is_edge_triggered()) {
            worker.rearm(handle & INDEX_MASK)?;
        }
        Ok(accepted)
    }))
}

/// A session that does not block gets `VPPCOM_EINPROGRESS`, and is writable once the outcome is
/// known. For TLS that includes the handshake.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_session_connect(
    handle: u32,
    server: *mut vppcom_endpt_t,
) -> c_int {
    let mut pending = None;
    let outcome = worker::with(|worker| {
        let (session, app) = worker.session_and_app(handle)?;
        let (before, remote) = (session.socket.connect_state(), endpoint::read(server)?);
        let outcome = session.connect(app, remote);
        if outcome == Err(Errno::AGAIN) {
            pending = Some((remote, app.config.session_timeout));
        } else if matches!(before, ConnectState::Unconnected | ConnectState::Refused) {
            worker.rearm(handle & INDEX_MASK)?;
        }
        outcome
    });
    to_c(pending.map_or(outcome, |(remote, timeout)| await_connect(handle, remote, timeout)))
}

fn await_connect(handle: u32, remote: SocketAddr, timeout: Duration) -> Result<(), Errno> {
    let outcome = waiting::block(handle, Some(timeout), &mut |worker| {
        let (session, app) = worker.session_and_app(handle)?;
        session.finish_connect(app, remote)
    });
    if outcome == Err(Errno::BADFD) {
        return outcome;
    }
    worker::with(|worker| {
        let (session, app) = worker.session_and_app(handle)?;
        let outcome = match outcome {
            Err(Errno::AGAIN) => Err(session.abandon_connect(app)),
            known => known,
        };
        worker.rearm(handle & INDEX_MASK).and(outcome)
    })
}

/// Streams are QUIC's, so this gives `VPPCOM_ENOTSUP`.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_session_stream_connect(handle: u32, parent: u32) -> c_int {
    let exists = |handle| with_session(handle, |_, _| Ok(()));
    to_c(exists(handle).and(exists(parent)).and(Err::<(), _>(Errno::OPNOTSUPP)))
}

/// Why a connect or listen failed: `VPPCOM_EADDRINUSE`, `VPPCOM_ECONNREFUSED`, or for any other
/// cause `VPPCOM_EFAULT`. `VPPCOM_ATTR_GET_ERROR` has the errno.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_session_get_error(handle: u32) -> c_int {
    to_c(with_session(handle, |session, app| {
        if matches!(session.socket.connect_state(), ConnectState::Connected | ConnectState::Broken)
        {
            return Ok(());
        }
        match session.note_error(app) {
            None => Ok(()),
            Some(error @ (Errno::ADDRINUSE | Errno::CONNREFUSED)) => Err(error),
            Some(_) => Err(Errno::FAULT),
        }
    }))
}

/// `how` is `SHUT_RD`, `SHUT_WR` or `SHUT_RDWR`.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_session_shutdown(handle: u32, how: c_int) -> c_int {
    to_c(with_session(handle, |session, _| match how {
        libc::SHUT_RD => session.shutdown(Shutdown::Read),
        libc::SHUT_WR => session.shutdown(Shutdown::Write),
        libc::SHUT_RDWR => session.shutdown(Shutdown::Both),
        _ => Err(Errno::INVAL),
    }))
}

/// Closes a session or an epoll set. What has been written is still sent.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_session_close(handle: u32) -> c_int {
    to_c(worker::close(Closing::Session(handle)))
}

/// Closes a session and resets its peer.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_session_terminate(handle: u32) -> c_int {
    to_c(worker::close(Closing::SessionWithReset(handle)))
}

/// The session's bit in the maps of `vppcom_select`.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_session_index(handle: vcl_session_handle_t) -> c_int {
    (handle & INDEX_MASK) as c_int
}

/// The only worker in which the handle is good.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_session_worker(handle: vcl_session_handle_t) -> c_int {
    (handle >> INDEX_BITS) as c_int
}

/// The handle of the listener that accepted the session, while that is open.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_session_listener(handle: u32) -> c_int {
    to_c(worker::with(|worker| {
        let session = worker.session_at(worker.index_of(handle)?);
        let listener = session.and_then(|session| worker.listener_of(session));
        Ok(worker.handle(listener.ok_or(Errno::BADFD)?))
    }))
}

/// How many of the sessions that a listener accepted are still open.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_session_n_accepted(handle: u32) -> c_int {
    to_c(with_session(handle, |session, _| Ok(session.lineage.accepted)))
}

/// Whether the session is a stream within a QUIC connection. None is.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_session_is_stream(_handle: u32) -> c_int {
    0
}

/// Whether the session is a QUIC connection, which accepts streams. None is.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_session_is_connectable_listener(handle: u32) -> c_int {
    to_c(with_session(handle, |_, _| Ok(())))
}
