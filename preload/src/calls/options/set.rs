//! Setting an option, on the session and on its kernel half.

use std::ffi::c_int;
use std::os::fd::AsFd;

use fastsock_session::client::Socket;
use fastsock_session::seccomp;
use fastsock_session::shared::{Notice, Opt};
use fastsock_session::{Errno, OptionName, Protocol};
use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_SOCKET};

use super::{device, has_level, membership};
use crate::abi::option_values::{decode, front};
use crate::kernel::{fallback, notices};

/// The flags of `SO_TIMESTAMPING` that ask for timestamps of what is sent.
const SENDING_TIMESTAMPS: u32 = libc::SOF_TIMESTAMPING_TX_SOFTWARE
    | libc::SOF_TIMESTAMPING_TX_SCHED
    | libc::SOF_TIMESTAMPING_TX_ACK;

pub(super) fn set(socket: &Socket, level: c_int, name: c_int, bytes: &[u8]) -> Result<(), Errno> {
    let option = match (level, name) {
        _ if !has_level(socket, level) => return Err(Errno::NOPROTOOPT),
        (SOL_SOCKET, libc::SO_BINDTODEVICE) => return device::bind_by_name(socket, bytes),
        _ => Opt::find(level, name),
    };
    let Some(option) = option else {
        return match membership::Request::find(level, name) {
            Some(request) => request.apply(socket, bytes),
            None => refuse(socket, level, name, bytes),
        };
    };
    if needs_capability(level, name) && !seccomp::has_filter() {
        fallback::set_option(fallback::new_kernel_socket(socket)?.as_fd(), level, name, bytes)?;
    }
    let value = || decode(option, bytes);
    match option {
        Opt::BoundInterface => return device::bind(socket, value()?),
        Opt::MulticastSource => device::set_multicast_interface(socket, bytes)?,
        Opt::MulticastInterface6 | Opt::UnicastInterface | Opt::UnicastInterface6 => {
            device::set_egress(socket, option, front(bytes)?)?
        }
        Opt::MaxPacingRate => {
            // A 32-bit value of all ones means no limit too.
            let short = front::<u32>(bytes)
                .map(|rate| if rate == u32::MAX { u64::MAX } else { rate.into() });
            let rate = front::<u64>(bytes).or(short)?;
            socket.options().set(Opt::MaxPacingRateHigh, (rate >> 32) as i32)?;
            socket.set_option(option, rate as i32)?
        }
        Opt::Timestamping if value()? as u32 & libc::SOF_TIMESTAMPING_BIND_PHC != 0 => {
            return Err(Errno::OPNOTSUPP);
        }
        Opt::Timestamping
            if socket.protocol() == Protocol::Tcp && value()? as u32 & SENDING_TIMESTAMPS != 0 =>
        {
            return Err(note_refusal(socket, level, name));
        }
        _ => socket.set_option(option, value()?)?,
    }
    fallback::copy_option_to_half(socket, option);
    Ok(())
}

/// Whether Linux asks for a capability. The kernel knows whether the thread has it.
fn needs_capability(level: c_int, name: c_int) -> bool {
    matches!(
        (level, name),
        (SOL_SOCKET, libc::SO_SNDBUFFORCE | libc::SO_RCVBUFFORCE | libc::SO_MARK)
            | (IPPROTO_IP, libc::IP_TRANSPARENT)
            | (IPPROTO_IPV6, libc::IPV6_TRANSPARENT)
    )
}

/// Refuses an option that the stack lacks, unless the value is the default. The option is first tried on
/// a kernel socket, which gives the right error if it or its value is invalid.
fn refuse(socket: &Socket, level: c_int, name: c_int, value: &[u8]) -> Result<(), Errno> {
    if seccomp::has_filter() {
        let is_default = value.iter().all(|&byte| byte == 0);
        return if is_default { Ok(()) } else { Err(note_refusal(socket, level, name)) };
    }
    let (kernel_socket, mut default) = (fallback::new_kernel_socket(socket)?, [0; 64]);
    let default_len = fallback::get_option(kernel_socket.as_fd(), level, name, &mut default);
    match fallback::set_option(kernel_socket.as_fd(), level, name, value) {
        Ok(()) if default_len.is_ok_and(|len| default.get(..len) == Some(value)) => Ok(()),
        // The kernel's socket is not connected, which says nothing about the session.
        Ok(()) | Err(Errno::NOTCONN) => Err(note_refusal(socket, level, name)),
        Err(error) => Err(error),
    }
}

fn note_refusal(socket: &Socket, level: c_int, name: c_int) -> Errno {
    notices::tell(socket.attachment(), Notice::RefusedOption(OptionName::new(level, name)));
    Errno::NOPROTOOPT
}
