//! The stack's entries in the list that `getifaddrs` returns.

use std::mem::zeroed;
use std::net::IpAddr;
use std::ptr;

use fastsock_session::network::{Address, Port};
use libc::{ifaddrs, sockaddr_in, sockaddr_in6, sockaddr_ll};

use super::network;

/// The `ifa_data` of the shim's entries. Its address identifies them, and it reads as statistics
/// that are all zero.
static MARK: [u64; 32] = [0; 32];

/// An entry, and all that it points to.
#[repr(C)]
struct Node {
    entry: ifaddrs,
    name: [u8; libc::IF_NAMESIZE],
    /// The address, the netmask and the broadcast address.
    addresses: [Option<SocketAddress>; 3],
}

#[repr(C)]
union SocketAddress {
    ipv4: sockaddr_in,
    ipv6: sockaddr_in6,
    link: sockaddr_ll,
}

/// Adds an entry for each port and then one for each address to the end of the list.
pub(crate) unsafe fn append(mut link: *mut *mut ifaddrs) {
    while !(*link).is_null() {
        link = &raw mut (**link).ifa_next;
    }
    let network = network::current();
    let of_ports = network.ports.iter().map(|port| (port, link_addresses(port)));
    let of_addresses =
        network.addresses_with_ports().map(|(it, port)| (port, ip_addresses(it, port)));
    for (port, addresses) in of_ports.chain(of_addresses) {
        *link = new_entry(port, addresses);
        link = &raw mut (**link).ifa_next;
    }
}

/// Frees the shim's entries, and returns the rest of the list.
pub(crate) unsafe fn remove(mut list: *mut ifaddrs) -> *mut ifaddrs {
    let mut link = &raw mut list;
    while let Some(entry) = (*link).as_mut() {
        if ptr::addr_eq(entry.ifa_data, MARK.as_ptr()) {
            *link = entry.ifa_next;
            drop(Box::from_raw(ptr::from_mut(entry).cast::<Node>()));
        } else {
            link = &raw mut entry.ifa_next;
        }
    }
    list
}

unsafe fn new_entry(port: &Port, addresses: [Option<SocketAddress>; 3]) -> *mut ifaddrs {
    let node = Box::leak(Box::new(Node { entry: zeroed(), name: port.name, addresses }));
    let [ifa_addr, ifa_netmask, ifa_ifu] = node
        .addresses
        .each_mut()
        .map(|it| it.as_mut().map_or(ptr::null_mut(), ptr::from_mut).cast());
    node.entry = ifaddrs {
        ifa_next: ptr::null_mut(),
        ifa_name: node.name.as_mut_ptr().cast(),
        ifa_flags: port.flags(),
        ifa_addr,
        ifa_netmask,
        ifa_ifu,
        ifa_data: MARK.as_ptr().cast_mut().cast(),
    };
    ptr::from_mut(node).cast()
}

unsafe fn link_addresses(port: &Port) -> [Option<SocketAddress>; 3] {
    let encode = |[a, b, c, d, e, f]: [u8; 6]| {
        let mut encoded: SocketAddress = zeroed();
        encoded.link = sockaddr_ll {
            sll_family: libc::AF_PACKET as _,
            sll_ifindex: port.index() as _,
            sll_hatype: libc::ARPHRD_ETHER,
            sll_halen: 6,
            sll_addr: [a, b, c, d, e, f, 0, 0],
            ..zeroed()
        };
        encoded
    };
    [Some(encode(port.mac)), None, Some(encode([0xff; 6]))]
}

unsafe fn ip_addresses(address: &Address, port: &Port) -> [Option<SocketAddress>; 3] {
    let encode = |ip: IpAddr, scope_id: u32| {
        let mut encoded: SocketAddress = zeroed();
        match ip {
            IpAddr::V4(ip) => {
                encoded.ipv4.sin_family = libc::AF_INET as _;
                encoded.ipv4.sin_addr.s_addr = u32::from_ne_bytes(ip.octets());
            }
            IpAddr::V6(ip) => {
                encoded.ipv6.sin6_family = libc::AF_INET6 as _;
                encoded.ipv6.sin6_addr.s6_addr = ip.octets();
                encoded.ipv6.sin6_scope_id = scope_id;
            }
        }
        encoded
    };
    [
        Some(encode(address.ip.get(), if address.is_link_local() { port.index() } else { 0 })),
        Some(encode(address.netmask(), 0)),
        address.broadcast().map(|broadcast| encode(broadcast, 0)),
    ]
}
