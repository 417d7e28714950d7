//! The checked variants that `_FORTIFY_SOURCE` makes programs call. glibc's versions would bypass
//! the shim.

use std::ffi::{c_int, c_void};

use libc::{nfds_t, pollfd, sigset_t, sockaddr, socklen_t, timespec};

use super::poll::{poll, ppoll};
use super::receive::{read, recv, recvfrom};

unsafe extern "C" {
    safe fn __chk_fail() -> !;
}

fn checked(len: usize, room: usize) -> usize {
    if len > room { __chk_fail() } else { len }
}

fn checked_entries(count: nfds_t, room: usize) -> nfds_t {
    checked(count as usize, room / size_of::<pollfd>()) as nfds_t
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn __read_chk(
    fd: c_int,
    buffer: *mut c_void,
    len: usize,
    room: usize,
) -> isize {
    read(fd, buffer, checked(len, room))
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn __recv_chk(
    fd: c_int,
    buffer: *mut c_void,
    len: usize,
    room: usize,
    flags: c_int,
) -> isize {
    recv(fd, buffer, checked(len, room), flags)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn __recvfrom_chk(
    fd: c_int,
    buffer: *mut c_void,
    len: usize,
    room: usize,
    flags: c_int,
    from: *mut sockaddr,
    from_len: *mut socklen_t,
) -> isize {
    recvfrom(fd, buffer, checked(len, room), flags, from, from_len)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn __poll_chk(
    entries: *mut pollfd,
    count: nfds_t,
    timeout: c_int,
    room: usize,
) -> c_int {
    poll(entries, checked_entries(count, room), timeout)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn __ppoll_chk(
    entries: *mut pollfd,
    count: nfds_t,
    timeout: *const timespec,
    mask: *const sigset_t,
    room: usize,
) -> c_int {
    ppoll(entries, checked_entries(count, room), timeout, mask)
}
