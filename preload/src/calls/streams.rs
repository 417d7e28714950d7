//! `FILE` streams on sessions. glibc's streams call its private `read` and `write`, which bypass
//! the shim, so a session's stream is made with `fopencookie`. Such streams also replace `stdin`,
//! `stdout` and `stderr` while those descriptors are sessions.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use libc::FILE;

use super::close::close;
use super::receive::read;
use super::send::write;
use crate::abi::errno::SavedErrno;
use crate::abi::real::CStrPtr;
use crate::fd::table;
use crate::vfork::is_vfork_child;

/// The fields of `struct _IO_FILE_plus` that the shim needs. The layout is part of glibc's ABI.
#[repr(C)]
pub(crate) struct Stream {
    pub flags: c_int,
    _reading: [usize; 3],
    write_base: *const c_void,
    _rest: [usize; 9],
    descriptor: c_int,
    _more: [usize; 12],
    operations: usize,
}

const UNBUFFERED: c_int = 0x2;
const LINE_BUFFERED: c_int = 0x200;
/// The access flags: `_IO_NO_READS`, `_IO_NO_WRITES` and `_IO_IS_APPENDING`.
pub(crate) const ACCESS: c_int = 0x4 | 0x8 | 0x1000;

/// The address of the operations table of `fopencookie` streams. It is known once the shim has
/// opened one.
static COOKIE_OPERATIONS: AtomicUsize = AtomicUsize::new(0);

#[repr(C)]
struct Callbacks {
    read: unsafe extern "C-unwind" fn(*mut c_void, *mut c_void, usize) -> isize,
    write: unsafe extern "C-unwind" fn(*mut c_void, *const c_void, usize) -> isize,
    seek: unsafe extern "C-unwind" fn(*mut c_void, *mut i64, c_int) -> c_int,
    close: unsafe extern "C-unwind" fn(*mut c_void) -> c_int,
}

unsafe extern "C" {
    static mut stdin: *mut FILE;
    static mut stdout: *mut FILE;
    static mut stderr: *mut FILE;
    fn fopencookie(cookie: *mut c_void, mode: CStrPtr, callbacks: Callbacks) -> *mut FILE;
    fn __fpending(stream: *mut FILE) -> usize;
    fn fwide(stream: *mut FILE, mode: c_int) -> c_int;
    pub(crate) fn __fpurge(stream: *mut FILE);
}

pub(crate) fn fields(stream: *mut FILE) -> *mut Stream {
    stream.cast()
}

pub(crate) unsafe fn descriptor(stream: *mut FILE) -> *mut c_int {
    &raw mut (*fields(stream)).descriptor
}

/// Whether the shim opened `stream`. Cookie streams that the program opened have no descriptor.
pub(crate) unsafe fn is_ours(stream: *mut FILE) -> bool {
    (*fields(stream)).operations == COOKIE_OPERATIONS.load(Relaxed) && *descriptor(stream) >= 0
}

unsafe extern "C-unwind" fn read_some(fd: *mut c_void, buffer: *mut c_void, len: usize) -> isize {
    read(fd as c_int, buffer, len)
}

/// Writes the whole buffer, because glibc treats a short count as an error.
pub(crate) unsafe extern "C-unwind" fn write_all(
    fd: *mut c_void,
    buffer: *const c_void,
    len: usize,
) -> isize {
    let mut done = 0;
    while done < len {
        match write(fd as c_int, buffer.byte_add(done), len - done) {
            ..=0 => break,
            count => done += count as usize,
        }
    }
    done as isize
}

unsafe extern "C-unwind" fn seek(fd: *mut c_void, offset: *mut i64, whence: c_int) -> c_int {
    *offset = libc::lseek(fd as c_int, *offset, whence);
    if *offset < 0 { -1 } else { 0 }
}

unsafe extern "C-unwind" fn close_descriptor(fd: *mut c_void) -> c_int {
    close(fd as c_int)
}

pub(crate) unsafe fn open(fd: c_int, mode: CStrPtr) -> *mut FILE {
    let callbacks = Callbacks { read: read_some, write: write_all, seek, close: close_descriptor };
    let stream = fopencookie(fd as usize as *mut c_void, mode, callbacks);
    if !stream.is_null() {
        *descriptor(stream) = fd;
        COOKIE_OPERATIONS.store((*fields(stream)).operations, Relaxed);
    }
    stream
}

/// For one standard stream: glibc's original, and the cookie stream that replaces it.
struct Standard {
    original: AtomicPtr<FILE>,
    stand_in: AtomicPtr<FILE>,
}

static STANDARD: [Standard; 3] = [const {
    Standard {
        original: AtomicPtr::new(ptr::null_mut()),
        stand_in: AtomicPtr::new(ptr::null_mut()),
    }
}; 3];

fn variable(fd: c_int) -> Option<(*mut *mut FILE, &'static Standard)> {
    let variable = *[&raw mut stdin, &raw mut stdout, &raw mut stderr].get(fd as usize)?;
    (!is_vfork_child()).then(|| (variable, &STANDARD[fd as usize]))
}

/// Gives `to` the buffering mode and the unwritten bytes of `from`.
unsafe fn copy_buffering(from: *mut FILE, to: *mut FILE) {
    let mode = match (*fields(from)).flags {
        flags if flags & UNBUFFERED != 0 => libc::_IONBF,
        flags if flags & LINE_BUFFERED != 0 => libc::_IOLBF,
        _ => libc::_IOFBF,
    };
    libc::setvbuf(to, ptr::null_mut(), mode, 0);
    // Skip wide-character streams, for which `__fpending` counts characters and not bytes.
    if __fpending(from) > 0 && fwide(from, 0) <= 0 {
        libc::fwrite((*fields(from)).write_base, 1, __fpending(from), to);
        __fpurge(from);
    }
}

/// If `fd` is 0, 1 or 2, points its standard stream at a cookie stream while it is a session, and
/// at glibc's original otherwise.
#[inline]
pub(crate) fn follow_descriptor(fd: c_int) {
    let Some((variable, Standard { original, stand_in })) = variable(fd) else { return };
    let _errno = SavedErrno::now();
    // SAFETY: the variable is glibc's, which lets programs assign it, and the streams are open.
    unsafe {
        let (before, is_standing_in) = (*variable, *variable == stand_in.load(Relaxed));
        let after = if is_standing_in && !table::is_socket(fd) {
            original.load(Relaxed)
        } else if !is_standing_in && table::is_socket(fd) && *descriptor(before) == fd {
            if stand_in.load(Relaxed).is_null() {
                let mode = if fd == libc::STDIN_FILENO { c"r" } else { c"w" };
                stand_in.store(open(fd, mode.as_ptr()), Relaxed);
            }
            original.store(before, Relaxed);
            stand_in.load(Relaxed)
        } else {
            return;
        };
        if !after.is_null() {
            copy_buffering(before, after);
            *variable = after;
        }
    }
}

/// If `stream` replaces a standard stream, restores the original and returns it.
pub(crate) unsafe fn restore_standard(stream: *mut FILE) -> Option<*mut FILE> {
    let (variable, standard) =
        (0..3).filter_map(variable).find(|(_, it)| it.stand_in.load(Relaxed) == stream)?;
    standard.stand_in.store(ptr::null_mut(), Relaxed);
    *variable = standard.original.load(Relaxed);
    Some(*variable)
}
