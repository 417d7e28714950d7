//! [The real functions](crate::abi::real), except that those here look after netlink sockets. Any
//! other descriptor costs them one comparison.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::Arc;

use fastsock_rtnetlink::Request;
use fastsock_session::client::{Wait, thread};
use fastsock_session::{Errno, namespace};
use libc::{MSG_DONTWAIT, iovec, mmsghdr, msghdr, pollfd, sockaddr, socklen_t, timespec};
use rustix::fs::OFlags;
use rustix::net::sockopt::{self, Timeout};

use super::with_socket;
use crate::abi::errno::{errno, fail, set_errno, with_errno_saved};
use crate::abi::iovec::single;
use crate::abi::msghdr::{batch, each_message, plain};
use crate::abi::pointers::slice;
use crate::abi::raw_syscall::{borrow_fd, system_call};
use crate::abi::real as next;
pub(crate) use crate::abi::real::*;
use crate::entry::call;
use crate::fd::table::{self, Entry, is_netlink};
use crate::interfaces::is_shown_in;
use crate::vfork::is_vfork_child;
use crate::wait::poll::{self, Style};

/// Call this with the result of the kernel's `socket`.
pub(crate) fn note_socket(fd: c_int, domain: c_int, protocol: c_int) -> c_int {
    if (domain, protocol) == (libc::AF_NETLINK, libc::NETLINK_ROUTE) && fd >= 0 && !is_vfork_child()
    {
        let is_edited = is_shown_in(|| namespace::of(borrow_fd(fd)));
        let entry = || is_edited.then(|| Entry::Netlink(Arc::default()));
        with_errno_saved(|| _ = table::lock().set(fd, entry()));
    }
    fd
}

pub(crate) unsafe fn bind(fd: c_int, address: *const sockaddr, len: socklen_t) -> c_int {
    after_group_change(fd, next::bind(fd, address, len))
}

pub(crate) unsafe fn setsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *const c_void,
    len: socklen_t,
) -> c_int {
    let outcome = next::setsockopt(fd, level, name, value, len);
    match (level, name) {
        (libc::SOL_NETLINK, libc::NETLINK_ADD_MEMBERSHIP | libc::NETLINK_DROP_MEMBERSHIP) => {
            after_group_change(fd, outcome)
        }
        _ => outcome,
    }
}

fn after_group_change(fd: c_int, outcome: c_int) -> c_int {
    if outcome == 0 && is_netlink(fd) {
        with_socket(fd, |_, _| ());
    }
    outcome
}

/// Defines a function that calls the real one, unless `$fd` is a netlink socket. Then it runs
/// `$body`, in which `$real` makes the real call.
macro_rules! for_netlink {
    ($(fn $name:ident($fd:ident, $($argument:ident: $type:ty),*) -> $result:ty = |$real:ident| $body:expr;)*) => {
        $(#[inline(always)]
        pub(crate) unsafe fn $name($fd: c_int, $($argument: $type),*) -> $result {
            #[cold]
            unsafe fn on_netlink($fd: c_int, $($argument: $type),*) -> $result {
                let $real = || next::$name($fd, $($argument),*);
                $body
            }
            if is_netlink($fd) { on_netlink($fd, $($argument),*) } else { next::$name($fd, $($argument),*) }
        })*
    };
}

for_netlink! {
    fn write(fd, buffer: *const c_void, len: usize) -> isize = |real| request(fd, &single(buffer, len), 1, real);
    fn writev(fd, parts: *const iovec, count: c_int) -> isize = |real| request(fd, parts, count as usize, real);
    fn send(fd, buffer: *const c_void, len: usize, flags: c_int) -> isize = |real| request(fd, &single(buffer, len), 1, real);
    fn sendto(fd, buffer: *const c_void, len: usize, flags: c_int, to: *const sockaddr, to_len: socklen_t) -> isize =
        |real| request(fd, &single(buffer, len), 1, real);
    fn sendmsg(fd, message: *const msghdr, flags: c_int) -> isize =
        |real| message.as_ref().map_or_else(real, |it| request(fd, it.msg_iov, it.msg_iovlen, real));
    fn sendmmsg(fd, messages: *mut mmsghdr, count: c_uint, flags: c_int) -> c_int =
        |real| in_turn(messages, count, |_, message| sendmsg(fd, message, flags)).unwrap_or_else(real);

    // Unlike `recv`, these two consume nothing if the buffer is empty.
    fn read(fd, buffer: *mut c_void, len: usize) -> isize =
        |real| (len > 0).then(|| receive(fd, &mut plain(&single(buffer, len), 1), 0)).flatten().unwrap_or_else(real);
    fn readv(fd, parts: *const iovec, count: c_int) -> isize =
        |real| (count > 0).then(|| receive(fd, &mut plain(parts, count as usize), 0)).flatten().unwrap_or_else(real);
    fn recv(fd, buffer: *mut c_void, len: usize, flags: c_int) -> isize =
        |real| receive(fd, &mut plain(&single(buffer, len), 1), flags).unwrap_or_else(real);
    fn recvfrom(fd, buffer: *mut c_void, len: usize, flags: c_int, from: *mut sockaddr, from_len: *mut socklen_t) -> isize =
        |real| receive_from(fd, single(buffer, len), flags, from, from_len).unwrap_or_else(real);
    fn recvmsg(fd, message: *mut msghdr, flags: c_int) -> isize =
        |real| message.as_mut().and_then(|it| receive(fd, it, flags)).unwrap_or_else(real);
    fn recvmmsg(fd, messages: *mut mmsghdr, count: c_uint, flags: c_int, timeout: *mut timespec) -> c_int =
        |real| receive_batch(fd, messages, count, flags, timeout).unwrap_or_else(real);
}

/// Records the requests in a datagram, and has `send` send it. They are recorded first, because
/// another thread may receive the answer at once.
unsafe fn request(
    fd: c_int,
    parts: *const iovec,
    count: usize,
    send: impl FnOnce() -> isize,
) -> isize {
    let requests = with_socket(fd, |socket, _| {
        let parts = slice(parts, count).ok().filter(|_| count <= libc::UIO_MAXIOV as usize);
        let pieces =
            parts.unwrap_or_default().iter().map(|it| slice(it.iov_base.cast::<u8>(), it.iov_len));
        let datagram = pieces.flatten().collect::<Vec<_>>().concat();
        let requests = Request::all_in(&datagram, is_strict(fd));
        socket.pending.add(&requests);
        requests
    });
    let outcome = send();
    if let Some(requests) = requests.filter(|_| outcome < 0) {
        with_socket(fd, |socket, _| socket.pending.cancel(&requests));
    }
    outcome
}

unsafe fn is_strict(fd: c_int) -> bool {
    let (mut value, mut len): (c_int, socklen_t) = (0, 4);
    let [fd, level, name] =
        [fd, libc::SOL_NETLINK, libc::NETLINK_GET_STRICT_CHK].map(|it| it as usize);
    let arguments = [fd, level, name, &raw mut value as usize, &raw mut len as usize];
    system_call(libc::SYS_getsockopt, arguments).is_ok() && value != 0
}

/// `None` if the real function must receive.
unsafe fn receive(fd: c_int, message: &mut msghdr, flags: c_int) -> Option<isize> {
    let before = errno();
    loop {
        let is_subscribed = with_socket(fd, |socket, _| socket.is_subscribed())?;
        if is_subscribed && flags & MSG_DONTWAIT == 0 && waits_for_ever(fd) && wait_for_news(fd) < 0
        {
            return Some(-1);
        }
        // Otherwise the kernel does the waiting, so timeouts, signals and cancellation are as it has them.
        if next::recv(fd, std::ptr::null_mut(), 0, flags | libc::MSG_PEEK) < 0 {
            return Some(-1);
        }
        set_errno(before);
        match with_socket(fd, |socket, cache| socket.receive(borrow_fd(fd), message, flags, cache))?
        {
            Err(Errno::AGAIN) => {}
            outcome => return Some(outcome.map_or_else(fail, |len| len as isize)),
        }
    }
}

fn waits_for_ever(fd: c_int) -> bool {
    rustix::fs::fcntl_getfl(borrow_fd(fd)).is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK))
        && sockopt::socket_timeout(borrow_fd(fd), Timeout::Recv) == Ok(None)
}

/// Waits in the shim's `poll`, which looks for a new daemon. It honours `SA_RESTART`, as `recv` does.
fn wait_for_news(fd: c_int) -> c_int {
    call(
        || 1,
        || {
            let entry = &mut [pollfd { fd, events: libc::POLLIN, revents: 0 }];
            match poll::poll(entry, &mut Wait::new(None), None, Style::Poll) {
                Err(Errno::INTR) => Ok(thread::check_signals().map(|()| 0)?),
                ready => Ok(ready? as c_int),
            }
        },
    )
}

unsafe fn receive_from(
    fd: c_int,
    part: iovec,
    flags: c_int,
    from: *mut sockaddr,
    from_len: *mut socklen_t,
) -> Option<isize> {
    let mut unwanted = 0;
    let from_len = if from.is_null() { &mut unwanted } else { from_len.as_mut()? };
    let mut message = msghdr { msg_name: from.cast(), msg_namelen: *from_len, ..plain(&part, 1) };
    receive(fd, &mut message, flags).inspect(|_| *from_len = message.msg_namelen)
}

/// With a timeout, only the first datagram is waited for.
unsafe fn receive_batch(
    fd: c_int,
    messages: *mut mmsghdr,
    count: c_uint,
    flags: c_int,
    timeout: *mut timespec,
) -> Option<c_int> {
    let later =
        if flags & libc::MSG_WAITFORONE == 0 && timeout.is_null() { 0 } else { MSG_DONTWAIT };
    let flags = flags & !libc::MSG_WAITFORONE;
    in_turn(messages, count, |done, message| {
        recvmsg(fd, message, if done == 0 { flags } else { flags | later })
    })
}

unsafe fn in_turn(
    messages: *mut mmsghdr,
    count: c_uint,
    transfer: impl Fn(usize, &mut msghdr) -> isize,
) -> Option<c_int> {
    let outcome =
        each_message(batch(messages, count).ok()?, |done, message| match transfer(done, message) {
            ..0 => Err(()),
            len => Ok(len),
        });
    Some(outcome.unwrap_or(-1))
}
