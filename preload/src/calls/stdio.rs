//! Streams on sessions. glibc's own call its private `read` and `write`, so ours are made with
//! `fopencookie`, and stand in for the standard three while those descriptors are sessions.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use libc::FILE;

use super::aliases;
use super::descriptors::{close, dup2};
use super::receive::read;
use super::send::write;
use crate::abi::errno::SavedErrno;
use crate::abi::real::{self, CStrPtr};
use crate::abi::variadic::{VaList, variadic};
use crate::fd::table;
use crate::vfork::is_vfork_child;

/// The fields of `struct _IO_FILE_plus` that the shim needs. The layout is part of glibc's ABI.
#[repr(C)]
struct Stream {
    flags: c_int,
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
const ACCESS: c_int = 0x4 | 0x8 | 0x1000;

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
    fn __vasprintf_chk(
        text: *mut *mut c_char,
        level: c_int,
        format: CStrPtr,
        list: *mut VaList,
    ) -> c_int;
    fn __fpending(stream: *mut FILE) -> usize;
    fn fwide(stream: *mut FILE, mode: c_int) -> c_int;
    fn __fpurge(stream: *mut FILE);
}

fn fields(stream: *mut FILE) -> *mut Stream {
    stream.cast()
}

unsafe fn descriptor(stream: *mut FILE) -> *mut c_int {
    &raw mut (*fields(stream)).descriptor
}

/// Whether the shim opened `stream`. Cookie streams that the program opened have no descriptor.
unsafe fn is_ours(stream: *mut FILE) -> bool {
    (*fields(stream)).operations == COOKIE_OPERATIONS.load(Relaxed) && *descriptor(stream) >= 0
}

unsafe extern "C-unwind" fn read_some(fd: *mut c_void, buffer: *mut c_void, len: usize) -> isize {
    read(fd as c_int, buffer, len)
}

/// Writes the whole buffer, because glibc treats a short count as an error.
unsafe extern "C-unwind" fn write_all(fd: *mut c_void, buffer: *const c_void, len: usize) -> isize {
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

unsafe fn open(fd: c_int, mode: CStrPtr) -> *mut FILE {
    let callbacks = Callbacks { read: read_some, write: write_all, seek, close: close_descriptor };
    let stream = fopencookie(fd as usize as *mut c_void, mode, callbacks);
    if !stream.is_null() {
        *descriptor(stream) = fd;
        COOKIE_OPERATIONS.store((*fields(stream)).operations, Relaxed);
    }
    stream
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn fdopen(fd: c_int, mode: CStrPtr) -> *mut FILE {
    if table::is_socket(fd) { open(fd, mode) } else { real::fdopen(fd, mode) }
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
pub fn follow_descriptor(fd: c_int) {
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
unsafe fn restore_standard(stream: *mut FILE) -> Option<*mut FILE> {
    let (variable, standard) =
        (0..3).filter_map(variable).find(|(_, it)| it.stand_in.load(Relaxed) == stream)?;
    standard.stand_in.store(ptr::null_mut(), Relaxed);
    *variable = standard.original.load(Relaxed);
    Some(*variable)
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn fclose(stream: *mut FILE) -> c_int {
    let fd = *descriptor(stream);
    let original = restore_standard(stream);
    let outcome = real::fclose(stream);
    if let Some(original) = original {
        // The original counts as closed too, and must not close the descriptor a second time.
        *descriptor(original) = -1;
    }
    table::reconcile(fd);
    outcome
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn freopen(
    path: CStrPtr,
    mode: CStrPtr,
    stream: *mut FILE,
) -> *mut FILE {
    let fd = *descriptor(stream);
    let original = restore_standard(stream).inspect(|_| _ = libc::fflush(stream));
    if original.is_none() && is_ours(stream) {
        return reopen(path, mode, stream);
    }
    let reopened = real::freopen(path, mode, original.unwrap_or(stream));
    table::reconcile(fd);
    reopened
}

/// glibc cannot reopen a cookie stream, so this keeps the stream and replaces its descriptor.
unsafe fn reopen(path: CStrPtr, mode: CStrPtr, stream: *mut FILE) -> *mut FILE {
    libc::fflush(stream);
    let file = if path.is_null() { ptr::null_mut() } else { libc::fopen(path, mode) };
    if file.is_null() {
        let _errno = SavedErrno::now();
        close(*descriptor(stream));
        return file;
    }
    dup2(*descriptor(file), *descriptor(stream));
    __fpurge(stream);
    libc::clearerr(stream);
    (*fields(stream)).flags = (*fields(stream)).flags & !ACCESS | (*fields(file)).flags & ACCESS;
    real::fclose(file);
    stream
}

aliases!(freopen: freopen64);

/// `level` is the `_FORTIFY_SOURCE` level, or 0 for no checks.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn __vdprintf_chk(
    fd: c_int,
    level: c_int,
    format: CStrPtr,
    list: *mut VaList,
) -> c_int {
    if !table::is_socket(fd) {
        return real::__vdprintf_chk(fd, level, format, list);
    }
    let mut text = ptr::null_mut();
    let Ok(len) = usize::try_from(__vasprintf_chk(&raw mut text, level, format, list)) else {
        return -1;
    };
    let written = write_all(fd as usize as *mut c_void, text.cast(), len);
    libc::free(text.cast());
    if written as usize == len { len as c_int } else { -1 }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn vdprintf(fd: c_int, format: CStrPtr, list: *mut VaList) -> c_int {
    __vdprintf_chk(fd, 0, format, list)
}

unsafe extern "C-unwind" fn print(list: &mut VaList) -> c_int {
    vdprintf(list.next() as c_int, list.next() as CStrPtr, list)
}

unsafe extern "C-unwind" fn print_checked(list: &mut VaList) -> c_int {
    __vdprintf_chk(list.next() as c_int, list.next() as c_int, list.next() as CStrPtr, list)
}

variadic!(dprintf => print);
variadic!(__dprintf_chk => print_checked);
