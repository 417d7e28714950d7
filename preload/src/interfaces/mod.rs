//! The stack's ports, as programs see them beside the kernel's interfaces.

pub(crate) mod addrconfig;
pub(crate) mod if_inet6;
pub(crate) mod ifaddrs;
pub(crate) mod ioctl;
mod names;
pub(crate) mod netlink;
pub(crate) mod network;

use fastsock_session::network::Port;

use crate::settings;

fn explain_refused_change(port: &Port) {
    settings::warn(format_args!(
        "{} is a port of the stack, so the kernel cannot change it: use `fastsock set interface` or \
         `fastsock route`",
        String::from_utf8_lossy(port.name())
    ));
}
