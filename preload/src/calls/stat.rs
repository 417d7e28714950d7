//! `fstat` and its variants. All placeholders share one inode, so the session's own is put in its place.

use std::ffi::{c_int, c_long, c_uint};

use fastsock_session::Errno;
use libc::stat;

use super::aliases;
use crate::abi::errno::{fail, with_errno_saved};
use crate::abi::real::{self, CStrPtr};
use crate::fd::table;

/// Replaces `inode` if the call has succeeded, and was about a session.
#[inline]
unsafe fn correct(outcome: c_int, fd: c_int, path: CStrPtr, inode: *mut u64) -> c_int {
    if outcome == 0 && table::is_socket(fd) && path.as_ref().is_none_or(|&first| first == 0) {
        with_errno_saved(|| table::socket(fd).into_iter().for_each(|it| *inode = it.inode()));
    }
    outcome
}

fn field<T>(status: *mut T, offset: usize) -> *mut u64 {
    status.wrapping_byte_add(offset).cast()
}

const ST_INO: usize = std::mem::offset_of!(stat, st_ino);
const STX_INO: usize = std::mem::offset_of!(libc::statx, stx_ino);

/// Does the same for a system call that the program has made through `syscall`.
pub(super) unsafe fn correct_raw(outcome: c_long, number: c_long, arguments: [usize; 5]) -> c_long {
    let [fd, second, third, _, fifth] = arguments;
    let (path, inode) = match number {
        libc::SYS_fstat => (0, second.wrapping_add(ST_INO)),
        libc::SYS_newfstatat => (second, third.wrapping_add(ST_INO)),
        _ => (second, fifth.wrapping_add(STX_INO)),
    };
    correct(outcome as c_int, fd as c_int, path as CStrPtr, inode as *mut u64).into()
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn fstat(fd: c_int, status: *mut stat) -> c_int {
    correct(real::fstat(fd, status), fd, std::ptr::null(), field(status, ST_INO))
}

aliases!(fstat: fstat64);

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn fstatat(
    fd: c_int,
    path: CStrPtr,
    status: *mut stat,
    flags: c_int,
) -> c_int {
    correct(real::fstatat(fd, path, status, flags), fd, path, field(status, ST_INO))
}

aliases!(fstatat: fstatat64);

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn statx(
    fd: c_int,
    path: CStrPtr,
    flags: c_int,
    mask: c_uint,
    status: *mut libc::statx,
) -> c_int {
    correct(real::statx(fd, path, flags, mask, status), fd, path, field(status, STX_INO))
}

/// What `fstat` is in programs that were built with glibc before 2.33. On x86-64 the two versions have
/// the same layout.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn __fxstat(
    version: c_uint,
    fd: c_int,
    status: *mut stat,
) -> c_int {
    if version > 1 { fail(Errno::INVAL) } else { fstat(fd, status) }
}

aliases!(__fxstat: __fxstat64);

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn __fxstatat(
    version: c_uint,
    fd: c_int,
    path: CStrPtr,
    status: *mut stat,
    flags: c_int,
) -> c_int {
    if version > 1 { fail(Errno::INVAL) } else { fstatat(fd, path, status, flags) }
}

aliases!(__fxstatat: __fxstatat64);
