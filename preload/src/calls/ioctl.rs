//! `ioctl` on a session.

use std::ffi::{c_int, c_ulong, c_void};
use std::os::fd::AsRawFd;

use fastsock_session::client::Socket;
use fastsock_session::{Errno, Protocol};

use crate::abi::ancillary::split_time;
use crate::abi::pointers::borrow_mut;
use crate::abi::raw_syscall::system_call;
use crate::abi::real;
use crate::entry::{EarlyExit, on_socket};
use crate::interfaces::ioctl as netdevice;
use crate::kernel::fallback;

const AT_MARK: c_ulong = 0x8905;
const TIMESTAMP: c_ulong = 0x8906;
const TIMESTAMP_NS: c_ulong = 0x8907;
const UNSENT: c_ulong = 0x894b;
/// The requests of netdevice(7), which any socket answers.
const INTERFACE_REQUESTS: std::ops::RangeInclusive<c_ulong> = 0x890b..=0x8bff;

/// Variadic in C, but on x86-64 its one optional argument arrives like any other.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn ioctl(
    fd: c_int,
    request: c_ulong,
    argument: *mut c_void,
) -> c_int {
    match request as u32 as c_ulong {
        known if netdevice::is_about_interfaces(known) => {
            netdevice::answer(known, argument, || on_descriptor(fd, request, argument))
        }
        _ => on_descriptor(fd, request, argument),
    }
}

#[inline(always)]
unsafe fn on_descriptor(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    let in_kernel = || real::ioctl(fd, request, argument);
    on_socket(fd, in_kernel, |socket| {
        let number = || borrow_mut(argument.cast::<c_int>());
        match request as u32 as c_ulong {
            libc::FIONBIO => socket.set_nonblocking(*number()? != 0),
            libc::FIOASYNC if *number()? != 0 => return Err(Errno::INVAL.into()),
            libc::FIONREAD | libc::TIOCOUTQ | UNSENT if socket.is_listening() => {
                return Err(Errno::INVAL.into());
            }
            libc::FIONREAD => *number()? = readable(socket),
            libc::TIOCOUTQ => *number()? = unacknowledged(socket)?.0,
            AT_MARK | UNSENT if socket.protocol() == Protocol::Udp => {
                return Err(Errno::NOTTY.into());
            }
            UNSENT => *number()? = unacknowledged(socket)?.1,
            AT_MARK => *number()? = 0,
            stamp @ (TIMESTAMP | TIMESTAMP_NS) => {
                let time =
                    split_time(socket.last_arrival()?, if stamp == TIMESTAMP { 1000 } else { 1 });
                *borrow_mut(argument.cast())? = time;
            }
            other if INTERFACE_REQUESTS.contains(&other) => {
                let kernel_socket = fallback::new_kernel_socket(socket)?;
                let arguments =
                    [kernel_socket.as_raw_fd() as usize, other as usize, argument as usize];
                return Ok(system_call(libc::SYS_ioctl, arguments)? as c_int);
            }
            _ => return Err(EarlyExit::InKernel),
        }
        Ok(0)
    })
}

fn readable(socket: &Socket) -> c_int {
    let in_half = || rustix::io::ioctl_fionread(socket.kernel_half().get()?).ok();
    match socket.queues().readable {
        0 => in_half().unwrap_or(0) as c_int,
        queued => queued as c_int,
    }
}

/// The number of bytes that the peer has not acknowledged, and how many of those have not been sent
/// yet.
fn unacknowledged(socket: &Socket) -> Result<(c_int, c_int), Errno> {
    let info =
        if socket.protocol() == Protocol::Tcp { socket.tcp_info()? } else { Default::default() };
    let all = socket.queues().unsent as u32;
    Ok((all as c_int, all.saturating_sub(info.bytes_in_flight) as c_int))
}
