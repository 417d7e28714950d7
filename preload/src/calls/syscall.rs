//! The `syscall` function. Some programs use it for calls that the shim must see: Node closes
//! sockets with it.

use std::ffi::{c_int, c_long};

use fastsock_session::Errno;

use super::close::{close, close_range};
use super::dup::{dup, dup2, dup3, fcntl};
use super::epoll::{epoll_create, epoll_create1, epoll_ctl, epoll_pwait, epoll_pwait2, epoll_wait};
use super::exec::{execve, execveat};
use super::ioctl::ioctl;
use super::lifecycle::{
    accept, accept4, bind, connect, getpeername, getsockname, listen, shutdown, socket,
};
use super::options::{getsockopt, setsockopt};
use super::poll::{poll, ppoll, pselect, select};
use super::receive::{read, readv, recvfrom, recvmmsg, recvmsg};
use super::sandbox::{prctl, seccomp};
use super::send::{sendmmsg, sendmsg, sendto, write, writev};
use super::transfer::{sendfile, splice};
use crate::abi::errno::{fail, with_errno_saved};
use crate::abi::raw_syscall::unchecked_call;
use crate::fd::table;
use crate::settings;

/// Variadic in C. On x86-64 the seventh argument is read from the caller's stack, which is
/// harmless when there is none.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    macro_rules! to {
        ($function:ident($($argument:ident),*)) => { $function($($argument as _),*) as c_long };
    }
    let raw =
        || unchecked_call(number, [a, b, c, d, e, f]).map_or_else(fail, |result| result as c_long);
    match number {
        libc::SYS_socket => to!(socket(a, b, c)),
        libc::SYS_close => to!(close(a)),
        libc::SYS_close_range => to!(close_range(a, b, c)),
        libc::SYS_dup2 => to!(dup2(a, b)),
        libc::SYS_dup3 => to!(dup3(a, b, c)),
        libc::SYS_sendmsg => to!(sendmsg(a, b, c)),
        libc::SYS_recvmsg => to!(recvmsg(a, b, c)),
        libc::SYS_sendfile => to!(sendfile(a, b, c, d)),
        libc::SYS_splice => to!(splice(a, b, c, d, e, f)),
        libc::SYS_poll => to!(poll(a, b, c)),
        libc::SYS_ppoll => to!(ppoll(a, b, c, d)),
        libc::SYS_select => to!(select(a, b, c, d, e)),
        // The last argument of `pselect6` points to the mask's address and size.
        libc::SYS_pselect6 => {
            let mask = (f as *const usize).as_ref().copied().unwrap_or(0);
            to!(pselect(a, b, c, d, e, mask))
        }
        // io_uring would bypass the shim, as it does for libuv's `epoll_ctl` calls. Programs have a
        // fallback for kernels without it.
        libc::SYS_io_uring_setup if !settings::get().allows_io_uring => {
            with_errno_saved(|| {
                tracing::debug!("io_uring is refused; FASTSOCK_IO_URING=1 allows it")
            });
            fail(Errno::NOSYS)
        }
        libc::SYS_seccomp => to!(seccomp(a, b, c)),
        libc::SYS_prctl => to!(prctl(a, b, c, d, e)),
        libc::SYS_epoll_create => to!(epoll_create(a)),
        libc::SYS_epoll_create1 => to!(epoll_create1(a)),
        libc::SYS_epoll_ctl => to!(epoll_ctl(a, b, c, d)),
        libc::SYS_execve => to!(execve(a, b, c)),
        libc::SYS_execveat => to!(execveat(a, b, c, d, e)),
        libc::SYS_fork => super::fork::with_handlers(raw),
        libc::SYS_clone if a as c_int & (libc::CLONE_VM | libc::CLONE_FILES) == 0 && b == 0 => {
            super::fork::with_handlers(raw)
        }
        _ if !table::has(a as c_int) => raw(),
        libc::SYS_read => to!(read(a, b, c)),
        libc::SYS_readv => to!(readv(a, b, c)),
        libc::SYS_recvfrom => to!(recvfrom(a, b, c, d, e, f)),
        libc::SYS_recvmmsg => to!(recvmmsg(a, b, c, d, e)),
        libc::SYS_write => to!(write(a, b, c)),
        libc::SYS_writev => to!(writev(a, b, c)),
        libc::SYS_sendto => to!(sendto(a, b, c, d, e, f)),
        libc::SYS_sendmmsg => to!(sendmmsg(a, b, c, d)),
        libc::SYS_bind => to!(bind(a, b, c)),
        libc::SYS_listen => to!(listen(a, b)),
        libc::SYS_connect => to!(connect(a, b, c)),
        libc::SYS_accept => to!(accept(a, b, c)),
        libc::SYS_accept4 => to!(accept4(a, b, c, d)),
        libc::SYS_shutdown => to!(shutdown(a, b)),
        libc::SYS_getsockname => to!(getsockname(a, b, c)),
        libc::SYS_getpeername => to!(getpeername(a, b, c)),
        libc::SYS_getsockopt => to!(getsockopt(a, b, c, d, e)),
        libc::SYS_setsockopt => to!(setsockopt(a, b, c, d, e)),
        libc::SYS_fstat | libc::SYS_newfstatat | libc::SYS_statx => {
            super::stat::correct_raw(raw(), number, [a, b, c, d, e])
        }
        libc::SYS_dup => to!(dup(a)),
        libc::SYS_fcntl => to!(fcntl(a, b, c)),
        libc::SYS_ioctl => to!(ioctl(a, b, c)),
        libc::SYS_epoll_wait => to!(epoll_wait(a, b, c, d)),
        libc::SYS_epoll_pwait => to!(epoll_pwait(a, b, c, d, e)),
        libc::SYS_epoll_pwait2 => to!(epoll_pwait2(a, b, c, d, e)),
        _ => raw(),
    }
}
