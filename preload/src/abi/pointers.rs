//! Conversion of the C caller's pointers to references. A null pointer gives `EFAULT`.

use fastsock_session::Errno;

pub(crate) unsafe fn borrow<'a, T>(pointer: *const T) -> Result<&'a T, Errno> {
    pointer.as_ref().ok_or(Errno::FAULT)
}

pub(crate) unsafe fn borrow_mut<'a, T>(pointer: *mut T) -> Result<&'a mut T, Errno> {
    pointer.as_mut().ok_or(Errno::FAULT)
}

#[inline]
pub(crate) unsafe fn slice<'a, T>(start: *const T, len: usize) -> Result<&'a [T], Errno> {
    match len {
        0 => Ok(&[]),
        _ if start.is_null() => Err(Errno::FAULT),
        _ => Ok(std::slice::from_raw_parts(start, len)),
    }
}

#[inline]
pub(crate) unsafe fn slice_mut<'a, T>(start: *mut T, len: usize) -> Result<&'a mut [T], Errno> {
    match len {
        0 => Ok(&mut []),
        _ if start.is_null() => Err(Errno::FAULT),
        _ => Ok(std::slice::from_raw_parts_mut(start, len)),
    }
}
