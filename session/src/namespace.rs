//! Telling network namespaces apart by their cookies, which the kernel never reuses. Linux reports them
//! since 5.14.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::client::thread;
use crate::seccomp;

/// The variable in which `fastsock run` records the namespace that it starts a program in.
pub const VARIABLE: &str = "FASTSOCK_NETNS";
const SO_NETNS_COOKIE: usize = 71;

/// The namespace in which a socket was opened.
pub fn of(socket: impl AsFd) -> Option<u64> {
    let (mut cookie, mut len) = (0u64, size_of::<u64>() as libc::socklen_t);
    let (fd, level) = (socket.as_fd().as_raw_fd() as usize, libc::SOL_SOCKET as usize);
    let arguments =
        [fd, level, SO_NETNS_COOKIE, &raw mut cookie as usize, &raw mut len as usize, 0];
    seccomp::check(libc::SYS_getsockopt, &arguments).ok()?;
    // SAFETY: the kernel writes at most `len` bytes to `cookie`.
    thread::check(unsafe { thread::syscall(libc::SYS_getsockopt, arguments) }).ok().map(|_| cookie)
}

/// The calling thread's namespace.
pub fn current() -> Option<u64> {
    let kind = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC;
    seccomp::check(libc::SYS_socket, &[libc::AF_UNIX as usize, kind as usize]).ok()?;
    let (unix, datagrams) = (AddressFamily::UNIX, SocketType::DGRAM);
    of(rustix::net::socket_with(unix, datagrams, SocketFlags::CLOEXEC, None).ok()?)
}
