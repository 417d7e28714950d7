//! The C entry points. Their doc comments are copied into the generated header. All are `C-unwind`,
//! because those that wait are cancellation points.

mod app;
mod attributes;
mod events;
mod lifecycle;
mod names;
mod transfer;

use std::ffi::c_int;

use fastsock_session::Errno;

/// The largest count that a call can return.
const MAX_COUNT: usize = c_int::MAX as usize;

/// A successful result that can be returned as a C `int`.
trait Success {
    fn code(self) -> c_int;
}

impl Success for () {
    fn code(self) -> c_int {
        0
    }
}

impl Success for u32 {
    fn code(self) -> c_int {
        self as c_int
    }
}

impl Success for usize {
    fn code(self) -> c_int {
        self.min(MAX_COUNT) as c_int
    }
}

#[inline]
fn to_c(result: Result<impl Success, Errno>) -> c_int {
    result.map_or_else(|error| -error.raw_os_error(), Success::code)
}

#[inline]
unsafe fn slice<'a, T>(start: *const T, len: usize) -> Result<&'a [T], Errno> {
    let is_given = !start.is_null();
    is_given.then(|| std::slice::from_raw_parts(start, len.min(MAX_COUNT))).ok_or(Errno::FAULT)
}

#[inline]
unsafe fn slice_mut<'a, T>(start: *mut T, len: usize) -> Result<&'a mut [T], Errno> {
    let is_given = !start.is_null();
    is_given.then(|| std::slice::from_raw_parts_mut(start, len.min(MAX_COUNT))).ok_or(Errno::FAULT)
}
