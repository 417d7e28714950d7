//! The stack's ports, as programs see them beside the kernel's interfaces.

pub(crate) mod addrconfig;
pub(crate) mod if_inet6;
pub(crate) mod ifaddrs;
pub(crate) mod ioctl;
mod names;
pub(crate) mod netlink;
pub(crate) mod network;

use fastsock_session::network::Port;
use fastsock_session::seccomp;

use crate::settings;

/// Whether a seccomp filter forbids one of the calls that following the network takes.
fn is_confined() -> bool {
    use libc::*;
    let probe = [AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC];
    let with_arguments: [(c_long, &[c_int]); 5] = [
        (SYS_socket, &probe),
        (SYS_ioctl, &[0, SIOCGIFINDEX as c_int]),
        (SYS_fcntl, &[0, F_GETFL]),
        (SYS_getsockopt, &[0, SOL_SOCKET, SO_RCVTIMEO]),
        (SYS_getsockopt, &[0, SOL_NETLINK, NETLINK_GET_STRICT_CHK]),
    ];
    let is_allowed = |(number, arguments): &(c_long, &[c_int])| {
        let mut words = [0; 3];
        words.iter_mut().zip(*arguments).for_each(|(word, argument)| *word = *argument as usize);
        seccomp::check(*number, &words).is_ok()
    };
    let plain = [SYS_getsockname, SYS_sendmsg, SYS_recvfrom, SYS_recvmsg, SYS_fstat, SYS_pread64];
    seccomp::has_filter() && !(seccomp::allows(&plain) && with_arguments.iter().all(is_allowed))
}

/// The ports are not shown in a network namespace that the program has made or entered since
/// `fastsock run`.
fn is_shown_in(namespace: impl FnOnce() -> Option<u64>) -> bool {
    settings::get().namespace.is_none_or(|first| namespace().is_none_or(|it| it == first))
}

fn explain_refused_change(port: &Port) {
    settings::warn(format_args!(
        "{} is a port of the stack, so the kernel cannot change it: use `fastsock set interface` or \
         `fastsock route`",
        String::from_utf8_lossy(port.name())
    ));
}
