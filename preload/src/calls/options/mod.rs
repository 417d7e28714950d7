//! `getsockopt` and `setsockopt`. Each option either takes effect, is a documented hint that is
//! only stored, or is refused. None moves a socket to the kernel.

mod device;
mod get;
mod membership;
mod set;

use std::ffi::{c_int, c_void};

use fastsock_session::client::Socket;
use fastsock_session::shared::Opt;
use fastsock_session::{Errno, Protocol};
use libc::{IPPROTO_IPV6, IPPROTO_TCP, IPPROTO_UDP, socklen_t};

use crate::abi::pointers::{borrow_mut, slice, slice_mut};
use crate::entry::on_socket;
use crate::interfaces::netlink::real;
use crate::kernel::early_server;

fn has_level(socket: &Socket, level: c_int) -> bool {
    match level {
        IPPROTO_TCP => socket.protocol() == Protocol::Tcp,
        IPPROTO_UDP => socket.protocol() == Protocol::Udp,
        IPPROTO_IPV6 => socket.is_ipv6(),
        _ => true,
    }
}

fn length(len: socklen_t) -> Result<usize, Errno> {
    usize::try_from(len as c_int).map_err(|_| Errno::INVAL)
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn setsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *const c_void,
    len: socklen_t,
) -> c_int {
    let in_kernel = || {
        let is_known = Opt::find(level, name).is_some()
            || membership::Request::find(level, name).is_some()
            || (level, name) == (libc::SOL_SOCKET, libc::SO_BINDTODEVICE);
        let outcome = real::setsockopt(fd, level, name, value, len);
        if outcome == 0 && !is_known {
            early_server::note_unsupported_option(fd);
        }
        outcome
    };
    on_socket(fd, in_kernel, |socket| {
        let value = match length(len)? {
            // Linux takes a null pointer for 0 at this level.
            len if level == IPPROTO_IPV6 && value.is_null() => &[0; 4][..len.min(4)],
            len => slice(value.cast::<u8>(), len)?,
        };
        set::set(socket, level, name, value)?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn getsockopt(
    fd: c_int,
    level: c_int,
    name: c_int,
    value: *mut c_void,
    len: *mut socklen_t,
) -> c_int {
    let in_kernel = || real::getsockopt(fd, level, name, value, len);
    on_socket(fd, in_kernel, |socket| {
        let len = borrow_mut(len)?;
        *len = get::get(socket, level, name, slice_mut(value.cast(), length(*len)?)?)? as socklen_t;
        Ok(0)
    })
}
