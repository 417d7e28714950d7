//! The requests of netdevice(7). The kernel is asked first, and the stack answers for the interfaces
//! that the kernel does not have.

use std::ffi::{c_int, c_ulong, c_void};
use std::net::{IpAddr, Ipv4Addr};

use fastsock_rtnetlink::TX_QUEUE_LEN;
use fastsock_session::Errno;
use fastsock_session::network::{FIRST_PORT_INDEX, Network, Port};
use zerocopy::IntoBytes;

use super::{explain_refused_change, network};
use crate::abi::errno::{errno, fail, set_errno, with_errno_saved};

/// `struct ifreq`, without its alignment: a program may keep it in a buffer of bytes.
#[repr(C)]
struct InterfaceRequest {
    name: [u8; libc::IF_NAMESIZE],
    value: [u8; 24],
}

/// `struct ifconf`, likewise.
#[repr(C, packed)]
struct InterfaceList {
    len: c_int,
    padding: c_int,
    entries: *mut InterfaceRequest,
}

/// Whether the request's argument is an `ifconf`, or begins with an interface's name. The last range
/// is that of the wireless extensions.
#[inline]
pub(crate) fn is_about_interfaces(request: c_ulong) -> bool {
    matches!(request, 0x8910..=0x893f | 0x8942..=0x894a | 0x8970 | 0x8971 | 0x89b0 | 0x89b1 | 0x8b00..=0x8bff)
}

/// `ask_kernel` makes the same request of the kernel.
#[cold]
pub(crate) unsafe fn answer(
    request: c_ulong,
    argument: *mut c_void,
    ask_kernel: impl FnOnce() -> c_int,
) -> c_int {
    if argument.is_null() {
        return ask_kernel();
    }
    if request == libc::SIOCGIFCONF {
        return list_addresses(argument.cast(), ask_kernel);
    }
    let argument = argument.cast::<InterfaceRequest>();
    if request == libc::SIOCGIFNAME {
        let index = (&raw const (*argument).value).cast::<u32>().read_unaligned();
        let network = (index >= FIRST_PORT_INDEX).then(network::current);
        let Some(port) = network.as_ref().and_then(|it| it.port_at(index)) else {
            return ask_kernel();
        };
        (*argument).name = port.name;
        return 0;
    }
    let (before, outcome) = (errno(), ask_kernel());
    if outcome >= 0 || errno() != libc::ENODEV {
        return outcome;
    }
    let (network, name) = (network::current(), (*argument).name);
    let name = name[..libc::IF_NAMESIZE - 1].split(|&byte| byte == 0).next().unwrap_or_default();
    match network.port_named(name).map(|port| value_of(request, port, &network)) {
        None => outcome,
        Some(Err(error)) => fail(error),
        Some(Ok(value)) => {
            (&raw mut (*argument).value).cast::<u8>().copy_from(value.as_ptr(), value.len());
            set_errno(before);
            0
        }
    }
}

fn value_of(request: c_ulong, port: &Port, network: &Network) -> Result<Vec<u8>, Errno> {
    let primary = || {
        let mut own = network.addresses.iter().filter(|it| it.port == port.number);
        own.find(|it| !it.ip.is_ipv6()).ok_or(Errno::ADDRNOTAVAIL)
    };
    let number = |value: u32| value.as_bytes().to_vec();
    Ok(match request {
        libc::SIOCGIFINDEX => number(port.index()),
        libc::SIOCGIFFLAGS => (port.flags() as u16).as_bytes().into(),
        libc::SIOCGIFMTU => number(port.mtu.into()),
        libc::SIOCGIFMETRIC => number(0),
        libc::SIOCGIFTXQLEN => number(TX_QUEUE_LEN),
        libc::SIOCGIFMAP => vec![0; 24],
        libc::SIOCGIFHWADDR => [libc::ARPHRD_ETHER.as_bytes(), &port.mac, &[0; 8]].concat(),
        // An interface that is not point-to-point has its own address as the destination.
        libc::SIOCGIFADDR | libc::SIOCGIFDSTADDR => socket_address(primary()?.ip.get()),
        libc::SIOCGIFNETMASK => socket_address(primary()?.netmask()),
        libc::SIOCGIFBRDADDR => {
            socket_address(primary()?.broadcast().unwrap_or(Ipv4Addr::UNSPECIFIED.into()))
        }
        _ => {
            if is_change(request) {
                with_errno_saved(|| explain_refused_change(port));
            }
            return Err(Errno::OPNOTSUPP);
        }
    })
}

fn is_change(request: c_ulong) -> bool {
    use libc::*;
    [SIOCSIFFLAGS, SIOCSIFADDR, SIOCSIFDSTADDR, SIOCSIFBRDADDR, SIOCSIFNETMASK, SIOCSIFMTU]
        .into_iter()
        .chain([SIOCSIFNAME, SIOCSIFHWADDR, SIOCSIFTXQLEN, SIOCADDMULTI, SIOCDELMULTI])
        .any(|change| change == request)
}

/// A `sockaddr_in`.
fn socket_address(address: IpAddr) -> Vec<u8> {
    let octets = if let IpAddr::V4(address) = address { address.octets() } else { [0; 4] };
    [[libc::AF_INET as u16, 0].as_bytes(), &octets, &[0; 8]].concat()
}

/// `SIOCGIFCONF` lists the IPv4 addresses that fit or, if there is no buffer, gives their size.
unsafe fn list_addresses(list: *mut InterfaceList, ask_kernel: impl FnOnce() -> c_int) -> c_int {
    const ENTRY: c_int = size_of::<InterfaceRequest>() as c_int;
    let (room, entries) = ((*list).len, (*list).entries);
    let outcome = ask_kernel();
    if outcome != 0 {
        return outcome;
    }
    for (address, port) in
        network::current().addresses_with_ports().filter(|(it, _)| !it.ip.is_ipv6())
    {
        let used = (*list).len;
        if !entries.is_null() {
            if room.saturating_sub(used) < ENTRY {
                break;
            }
            let mut entry = InterfaceRequest { name: port.name, value: [0; 24] };
            entry.value[..16].copy_from_slice(&socket_address(address.ip.get()));
            entries.byte_add(used as usize).write(entry);
        }
        (*list).len = used + ENTRY;
    }
    0
}
