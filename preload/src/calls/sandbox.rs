//! Detecting that the program has installed a seccomp filter, as sshd's children do.

use std::ffi::c_int;

use fastsock_session::client::thread;

use crate::abi::errno::{fail, with_errno_saved};
use crate::abi::raw_syscall::system_call;
use crate::attach;

fn prepare_for_filter() {
    with_errno_saved(|| attach::attachments().all.iter().for_each(|it| it.map_ahead()));
}

/// Variadic in C, but on x86-64 its optional arguments arrive like any others.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn prctl(
    option: c_int,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
) -> c_int {
    if option == libc::PR_SET_SECCOMP {
        prepare_for_filter();
    }
    let outcome = system_call(libc::SYS_prctl, [option as usize, a, b, c, d]);
    if option == libc::PR_SET_SECCOMP && outcome.is_ok() {
        thread::note_seccomp_filter();
    }
    outcome.map_or_else(fail, |result| result as c_int)
}

pub(super) unsafe fn seccomp(operation: usize, flags: usize, filter: usize) -> c_int {
    if operation as u32 == libc::SECCOMP_SET_MODE_FILTER && filter != 0 {
        prepare_for_filter();
    }
    let outcome = system_call(libc::SYS_seccomp, [operation, flags, filter]);
    if operation as u32 == libc::SECCOMP_SET_MODE_FILTER && outcome.is_ok() {
        thread::note_seccomp_filter();
    }
    outcome.map_or_else(fail, |result| result as c_int)
}
