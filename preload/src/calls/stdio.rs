//! The stdio calls that open, close or print to a descriptor.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use libc::FILE;

use super::aliases;
use super::close::close;
use super::dup::dup2;
use super::streams::{
    __fpurge, ACCESS, descriptor, fields, is_ours, open, restore_standard, write_all,
};
use crate::abi::errno::SavedErrno;
use crate::abi::real::{self, CStrPtr};
use crate::abi::variadic::{VaList, variadic};
use crate::fd::table;

unsafe extern "C" {
    fn __vasprintf_chk(
        text: *mut *mut c_char,
        level: c_int,
        format: CStrPtr,
        list: *mut VaList,
    ) -> c_int;
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn fdopen(fd: c_int, mode: CStrPtr) -> *mut FILE {
    if table::is_socket(fd) { open(fd, mode) } else { real::fdopen(fd, mode) }
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn fclose(stream: *mut FILE) -> c_int {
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
pub(super) unsafe extern "C-unwind" fn freopen(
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
    let file = if path.is_null() { ptr::null_mut() } else { real::fopen(path, mode) };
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
pub(super) unsafe extern "C-unwind" fn __vdprintf_chk(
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
pub(super) unsafe extern "C-unwind" fn vdprintf(
    fd: c_int,
    format: CStrPtr,
    list: *mut VaList,
) -> c_int {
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
