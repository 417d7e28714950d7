//! Raising `SIGPIPE` in the calling thread. Few seccomp filters allow `tgkill`, so under a filter the
//! thread writes to a pipe that has no reader.

use std::os::fd::{FromRawFd, OwnedFd};

use fastsock_session::hidden_fd::HiddenFd;
use fastsock_session::seccomp;

use crate::abi::raw_syscall::system_call;

static BROKEN_PIPE: HiddenFd = HiddenFd::empty();

/// Call this before a filter is installed.
pub(crate) fn prepare_for_filter() {
    let mut ends = [-1; 2];
    // SAFETY: `pipe2` writes two new descriptors.
    unsafe {
        let arguments = [ends.as_mut_ptr() as usize, libc::O_CLOEXEC as usize];
        if !BROKEN_PIPE.is_set() && system_call(libc::SYS_pipe2, arguments).is_ok() {
            let [_, writer] = ends.map(|end| OwnedFd::from_raw_fd(end));
            let _ = BROKEN_PIPE.set(writer);
        }
    }
}

pub(crate) fn raise() {
    if seccomp::allows(&[libc::SYS_getpid, libc::SYS_gettid, libc::SYS_tgkill]) {
        // SAFETY: the signal is deferred until the call has released everything that it holds.
        unsafe { libc::raise(libc::SIGPIPE) };
    } else if let Some(pipe) = BROKEN_PIPE.get() {
        let _ = rustix::io::write(pipe, &[0]);
    }
}
