//! Streams on sessions. glibc's own call its private `read` and `write`, so ours are made with
//! `fopencookie`, and stand in for the standard three while those descriptors are sessions.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use fastsock_session::Errno;
use libc::FILE;

use super::aliases;
use super::descriptors::close;
use super::fork::is_vfork_child;
use super::receive::read;
use super::send::write;
use crate::entry::{SavedErrno, fail};
use crate::real::{self, Text};
use crate::table;
use crate::variadic::{VaList, variadic};

/// Of `_fileno` in `struct _IO_FILE`, which is part of glibc's ABI.
const DESCRIPTOR_OFFSET: usize = 112;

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
    fn fopencookie(cookie: *mut c_void, mode: Text, callbacks: Callbacks) -> *mut FILE;
    fn __vasprintf_chk(
        text: *mut *mut c_char,
        level: c_int,
        format: Text,
        list: *mut VaList,
    ) -> c_int;
    fn __flbf(stream: *mut FILE) -> c_int;
}

unsafe fn descriptor(stream: *mut FILE) -> *mut c_int {
    stream.byte_add(DESCRIPTOR_OFFSET).cast()
}

unsafe extern "C-unwind" fn read_some(fd: *mut c_void, buffer: *mut c_void, len: usize) -> isize {
    read(fd as c_int, buffer, len)
}

/// glibc takes a short count for an error.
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

unsafe extern "C-unwind" fn refuse_seek(_: *mut c_void, _: *mut i64, _: c_int) -> c_int {
    fail(Errno::SPIPE)
}

unsafe extern "C-unwind" fn close_descriptor(fd: *mut c_void) -> c_int {
    close(fd as c_int)
}

unsafe fn open(fd: c_int, mode: Text) -> *mut FILE {
    let callbacks =
        Callbacks { read: read_some, write: write_all, seek: refuse_seek, close: close_descriptor };
    let stream = fopencookie(fd as usize as *mut c_void, mode, callbacks);
    if !stream.is_null() {
        *descriptor(stream) = fd;
    }
    stream
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn fdopen(fd: c_int, mode: Text) -> *mut FILE {
    if table::is_socket(fd) { open(fd, mode) } else { real::fdopen(fd, mode) }
}

/// One of the standard streams.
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

/// What is buffered would otherwise be left behind in the stream that goes out of use.
pub fn flush_for_descriptor(fd: c_int) {
    if let Some((variable, _)) = variable(fd).filter(|_| fd != libc::STDIN_FILENO) {
        let _errno = SavedErrno::now();
        // SAFETY: `fclose` below keeps a freed stream out of the variable.
        unsafe { libc::fflush(*variable) };
    }
}

/// Points the standard stream for `fd`, if there is one, at whoever can serve that descriptor.
pub fn follow_descriptor(fd: c_int) {
    let Some((variable, Standard { original, stand_in })) = variable(fd) else { return };
    // SAFETY: the variable is glibc's, which lets programs assign it, and the streams are open.
    unsafe {
        let is_standing_in = *variable == stand_in.load(Relaxed);
        if is_standing_in && !table::is_socket(fd) {
            *variable = original.load(Relaxed);
        } else if !is_standing_in && table::is_socket(fd) && *descriptor(*variable) == fd {
            if stand_in.load(Relaxed).is_null() {
                let stream = open(fd, if fd == libc::STDIN_FILENO { c"r" } else { c"w" }.as_ptr());
                if stream.is_null() {
                    return;
                }
                let line_or_full = if __flbf(*variable) == 0 { libc::_IOFBF } else { libc::_IOLBF };
                let mode = if fd == libc::STDERR_FILENO { libc::_IONBF } else { line_or_full };
                libc::setvbuf(stream, ptr::null_mut(), mode, 0);
                stand_in.store(stream, Relaxed);
            }
            original.store(*variable, Relaxed);
            *variable = stand_in.load(Relaxed);
        }
    }
}

/// If `stream` stands in for a standard one, puts that back and returns it.
unsafe fn retire(stream: *mut FILE) -> Option<*mut FILE> {
    let (variable, standard) =
        (0..3).filter_map(variable).find(|(_, it)| it.stand_in.load(Relaxed) == stream)?;
    standard.stand_in.store(ptr::null_mut(), Relaxed);
    *variable = standard.original.load(Relaxed);
    Some(*variable)
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn fclose(stream: *mut FILE) -> c_int {
    let fd = *descriptor(stream);
    let original = retire(stream);
    let outcome = real::fclose(stream);
    if let Some(original) = original {
        // It is closed too, and must not close the number a second time.
        *descriptor(original) = -1;
    }
    table::reconcile(fd);
    outcome
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn freopen(path: Text, mode: Text, stream: *mut FILE) -> *mut FILE {
    let fd = *descriptor(stream);
    let original = retire(stream).inspect(|_| _ = libc::fflush(stream));
    let reopened = real::freopen(path, mode, original.unwrap_or(stream));
    table::reconcile(fd);
    reopened
}

aliases!(freopen: freopen64);

/// `level` is that of `_FORTIFY_SOURCE`'s checks, with 0 for none.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn __vdprintf_chk(
    fd: c_int,
    level: c_int,
    format: Text,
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
pub unsafe extern "C-unwind" fn vdprintf(fd: c_int, format: Text, list: *mut VaList) -> c_int {
    __vdprintf_chk(fd, 0, format, list)
}

unsafe extern "C-unwind" fn print(list: &mut VaList) -> c_int {
    vdprintf(list.next() as c_int, list.next() as Text, list)
}

unsafe extern "C-unwind" fn print_checked(list: &mut VaList) -> c_int {
    __vdprintf_chk(list.next() as c_int, list.next() as c_int, list.next() as Text, list)
}

variadic!(dprintf => print);
variadic!(__dprintf_chk => print_checked);
