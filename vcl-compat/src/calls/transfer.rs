//! Reading and writing.

use std::ffi::{c_int, c_void};

use fastsock_session::Errno;
use fastsock_session::client::{Flags, Gather};

use super::{MAX_COUNT, slice, slice_mut, to_c};
use crate::abi::{vppcom_data_segment_t, vppcom_endpt_t};
use crate::endpoint::{self, Destination};
use crate::waiting::{retry_blocking, with_blocking_session};
use crate::worker::{self, Worker, with_session};

/// Returns the bytes read, or 0 at the end of the stream. UDP gives one datagram, cut to fit.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_session_read(
    handle: u32,
    buffer: *mut c_void,
    len: usize,
) -> c_int {
    to_c(retry_blocking(handle, |worker| {
        worker.retry_across_restart(handle, |session, app| {
            session.read(app, slice_mut(buffer.cast(), len)?, Flags::default())
        })
    }))
}

/// Reads, and names the sender unless `sender` is null. `flags` may hold `MSG_PEEK` and
/// `MSG_DONTWAIT`.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_session_recvfrom(
    handle: u32,
    buffer: *mut c_void,
    len: u32,
    flags: c_int,
    sender: *mut vppcom_endpt_t,
) -> c_int {
    let attempt = |worker: &mut Worker| {
        worker.retry_across_restart(handle, |session, app| {
            if flags & !(libc::MSG_PEEK | libc::MSG_DONTWAIT) != 0 {
                return Err(Errno::AFNOSUPPORT);
            }
            let flags = Flags { peek: flags & libc::MSG_PEEK != 0, ..Flags::default() };
            let count = session.read(app, slice_mut(buffer.cast(), len as usize)?, flags)?;
            session.remote.inspect(|&remote| endpoint::write(sender, remote));
            Ok(count)
        })
    };
    let may_wait = flags & libc::MSG_DONTWAIT == 0;
    to_c(if may_wait { retry_blocking(handle, attempt) } else { worker::with(attempt) })
}

/// Returns the bytes queued. It blocks only while there is no room at all, so the count may be
/// short. A datagram goes whole.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_session_write(
    handle: u32,
    buffer: *mut c_void,
    len: usize,
) -> c_int {
    to_c(with_blocking_session(handle, |session, app| {
        session.write(app, slice(buffer.cast(), len)?)
    }))
}

/// The same as `vppcom_session_write`, since every write is pushed.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_session_write_msg(
    handle: u32,
    buffer: *mut c_void,
    len: usize,
) -> c_int {
    vppcom_session_write(handle, buffer, len)
}

/// Writes. `to` must be null unless the session is UDP and not connected.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_session_sendto(
    handle: u32,
    buffer: *mut c_void,
    len: u32,
    _flags: c_int,
    to: *mut vppcom_endpt_t,
) -> c_int {
    if to.is_null() {
        return vppcom_session_write(handle, buffer, len as usize);
    }
    let mut sent = 0;
    to_c(with_blocking_session(handle, |session, app| {
        session.write_to(
            app,
            slice(buffer.cast(), len as usize)?,
            &Destination::read(to)?,
            &mut sent,
        )
    }))
}

/// Points `segments` at received bytes that follow those already lent, and returns how many bytes
/// that is. Segments that are left over get length 0.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_session_read_segments(
    handle: u32,
    segments: *mut vppcom_data_segment_t,
    count: u32,
    max_bytes: u32,
) -> c_int {
    to_c(with_blocking_session(handle, |session, app| {
        session.lend(app, slice_mut(segments, count as usize)?, MAX_COUNT.min(max_bytes as usize))
    }))
}

/// Gives back the oldest `bytes` that were lent.
#[unsafe(no_mangle)]
pub(super) extern "C-unwind" fn vppcom_session_free_segments(handle: u32, bytes: u32) {
    let _ = with_session(handle, |session, _| {
        session.release(bytes as usize);
        Ok(())
    });
}

/// Writes all of the segments, up to 16 MiB, or none. For UDP they make one datagram.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn vppcom_session_write_segments(
    handle: u32,
    segments: *mut vppcom_data_segment_t,
    count: u32,
) -> c_int {
    to_c(with_blocking_session(handle, |session, app| {
        let segments = slice(segments, count as usize)?;
        if segments.iter().any(|segment| segment.len > 0 && segment.data.is_null()) {
            return Err(Errno::FAULT);
        }
        let buffers = segments.iter().map(|it| slice(it.data, it.len as usize).unwrap_or_default());
        session.write_whole(app, &mut Gather::new(buffers))
    }))
}
