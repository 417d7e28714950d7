//! The options that name an interface.

use std::net::Ipv4Addr;
use std::os::fd::AsFd;

use fastsock_session::client::Socket;
use fastsock_session::shared::{KernelReason, Notice, Opt};
use fastsock_session::{Errno, Interface, seccomp};
use rustix::net::netdevice;

use crate::abi::option_values::front;
use crate::interfaces::network;
use crate::kernel::{fallback, notices, own_address};

/// `SO_BINDTODEVICE`.
pub(super) fn bind_by_name(socket: &Socket, bytes: &[u8]) -> Result<(), Errno> {
    let name = bytes[..bytes.len().min(libc::IF_NAMESIZE - 1)].split(|&byte| byte == 0).next();
    let name = name.unwrap_or_default();
    let index = match network::current().port_named(name) {
        _ if name.is_empty() => 0,
        Some(port) => port.index(),
        None => {
            let name = str::from_utf8(name).map_err(|_| Errno::NODEV)?;
            seccomp::check(libc::SYS_ioctl, &[])?;
            netdevice::name_to_index(fallback::new_kernel_socket(socket)?, name)?
        }
    };
    bind(socket, index as i32)
}

/// `SO_BINDTOIFINDEX`. With one of the kernel's interfaces, an undecided socket will go to the kernel.
pub(super) fn bind(socket: &Socket, index: i32) -> Result<(), Errno> {
    if !socket.options().bound_interface().is_any() && !seccomp::has_filter() {
        // Linux asks for `CAP_NET_RAW` to change an interface that has been set.
        let (probe, value) = (fallback::kernel_socket_like(socket)?, index.to_ne_bytes());
        fallback::set_option(probe.as_fd(), libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, &value)?;
    }
    socket.set_option(Opt::BoundInterface, index)?;
    fallback::copy_option_to_half(socket, Opt::BoundInterface);
    let interface = socket.options().bound_interface();
    let is_decided = !fallback::is_allowed() || socket.is_bound();
    if is_decided && !interface.is_any() && !socket.attachment().has_interface(interface) {
        notices::tell(socket.attachment(), Notice::KernelListener(KernelReason::KernelInterface));
    }
    Ok(())
}

pub(super) fn bound_name(socket: &Socket, room: &mut [u8]) -> Result<usize, Errno> {
    let interface = socket.options().bound_interface();
    if interface.is_any() {
        return Ok(0);
    }
    if room.len() < libc::IF_NAMESIZE {
        return Err(Errno::INVAL);
    }
    let name = match network::current().port_at(interface.0) {
        Some(port) => port.name().to_vec(),
        None => {
            seccomp::check(libc::SYS_ioctl, &[])?;
            netdevice::index_to_name(fallback::new_kernel_socket(socket)?, interface.0)?.into()
        }
    };
    room[..name.len()].copy_from_slice(&name);
    room[name.len()] = 0;
    Ok(name.len() + 1)
}

/// `IP_MULTICAST_IF`, whose value is an `in_addr`, an `ip_mreq` or an `ip_mreqn`.
pub(super) fn set_multicast_interface(socket: &Socket, bytes: &[u8]) -> Result<(), Errno> {
    let (address, index) = match bytes.len() {
        12.. => front::<[u32; 3]>(bytes).map(|[_, address, index]| (address, index))?,
        8.. => (front::<[u32; 2]>(bytes)?[1], 0),
        _ => (front(bytes)?, 0),
    };
    let interface = match (Interface(index), Ipv4Addr::from(address.to_ne_bytes())) {
        (Interface::ANY, source) if source.is_unspecified() => Interface::ANY,
        (Interface::ANY, source) => match interface_with(source) {
            Some(interface) => interface,
            // The source address alone then sends the socket's multicasts through the kernel.
            None if fallback::is_allowed() && own_address::is_local(source.into()) => {
                Interface::ANY
            }
            None => return Err(Errno::ADDRNOTAVAIL),
        },
        (interface, _) => check(socket, interface).map_err(|_| Errno::ADDRNOTAVAIL)?,
    };
    check_against_bound(socket, interface)?;
    socket.set_option(Opt::MulticastSource, address as i32)?;
    socket.set_option(Opt::MulticastInterface, interface.0 as i32)
}

/// `IPV6_MULTICAST_IF`, `IP_UNICAST_IF` and `IPV6_UNICAST_IF`.
pub(super) fn set_egress(socket: &Socket, option: Opt, value: u32) -> Result<(), Errno> {
    let (interface, unknown) = match option {
        Opt::MulticastInterface6 => (Interface(value), Errno::NODEV),
        _ => (Interface(u32::from_be(value)), Errno::ADDRNOTAVAIL),
    };
    check_against_bound(socket, check(socket, interface).map_err(|_| unknown)?)?;
    socket.set_option(option, value as i32)
}

/// The stack's interface that has this address.
pub(super) fn interface_with(address: Ipv4Addr) -> Option<Interface> {
    let network = network::current();
    let port = network.addresses.iter().find(|own| own.ip.get() == address).map(|own| own.port);
    (port.is_some() || address.is_loopback()).then(|| Interface::of(port))
}

/// Fails unless the socket can send by `interface`, on the stack or through the kernel.
fn check(socket: &Socket, interface: Interface) -> Result<Interface, Errno> {
    if !interface.is_any() && !socket.attachment().has_interface(interface) {
        fallback::is_allowed().then_some(()).ok_or(Errno::NODEV)?;
        netdevice::index_to_name(fallback::new_kernel_socket(socket)?, interface.0)?;
    }
    Ok(interface)
}

fn check_against_bound(socket: &Socket, interface: Interface) -> Result<(), Errno> {
    let agrees = interface.is_any() || socket.options().bound_interface().admits(interface);
    agrees.then_some(()).ok_or(Errno::INVAL)
}
