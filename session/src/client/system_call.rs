//! Reaching the kernel without the C library.
#![allow(unsafe_code)]

use std::ffi::c_long;

use crate::Errno;

/// Converts the raw result of [`syscall`].
#[inline]
pub fn check(result: isize) -> Result<usize, Errno> {
    match result {
        -4095..0 => Err(Errno::from_raw_os_error(-result as i32)),
        _ => Ok(result as usize),
    }
}

/// Makes a system call directly. It bypasses the C library, and so also the shim, `errno` and
/// cancellation.
///
/// # Safety
/// The arguments must be valid for that call.
#[inline(always)]
pub unsafe fn syscall(number: c_long, arguments: [usize; 6]) -> isize {
    let result;
    // SAFETY: this is x86-64 Linux's calling convention; the rest is up to the caller.
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            // Valgrind overwrites this argument of `ppoll`.
            inlateout("r10") arguments[3] => _,
            in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}
