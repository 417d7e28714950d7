//! Listing and naming interfaces, with the stack's ports after the kernel's.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ptr;

use fastsock_session::client::Attachment;
use fastsock_session::control::Prefix;
use libc::ifaddrs;

use crate::abi::address::Encoded;
use crate::abi::errno::with_errno_saved;
use crate::abi::ifindex::{FIRST_PORT_INDEX, index_of};
use crate::abi::real::{self, CStrPtr};
use crate::attach;

/// The `ifa_data` of the shim's entries. Its address identifies them, and it reads as statistics
/// that are all zero.
static MARK: [u64; 32] = [0; 32];

#[repr(C)]
struct Node {
    entry: ifaddrs,
    address: Encoded,
    mask: Encoded,
    broadcast: Encoded,
}

/// The addresses of this process's host, each with its port's details.
fn own_addresses() -> impl Iterator<Item = &'static Prefix> {
    with_errno_saved(|| attach::own(false)).into_iter().flat_map(Attachment::prefixes)
}

fn port_at(index: u32) -> Option<&'static Prefix> {
    (index >= FIRST_PORT_INDEX).then(own_addresses)?.find(|it| index_of(Some(it.port)) == index)
}

fn node(prefix: &'static Prefix) -> *mut ifaddrs {
    let encode = |address: IpAddr| Encoded::new((address, 0).into(), address.is_ipv6());
    let host_bits = |all: u128| all.checked_shr(prefix.length.into()).unwrap_or(0);
    let (mask, broadcast): (IpAddr, _) = match prefix.address() {
        IpAddr::V4(own) => {
            let host = Ipv4Addr::from_bits(host_bits(u32::MAX.into()) as u32);
            ((!host).into(), Some(own | host))
        }
        IpAddr::V6(_) => (Ipv6Addr::from_bits(!host_bits(u128::MAX)).into(), None),
    };
    let flags = libc::IFF_UP | libc::IFF_RUNNING | libc::IFF_BROADCAST | libc::IFF_LOWER_UP;
    let entry = ifaddrs {
        ifa_next: ptr::null_mut(),
        ifa_name: prefix.port_name.as_ptr().cast_mut().cast(),
        ifa_flags: flags as _,
        ifa_addr: ptr::null_mut(),
        ifa_netmask: ptr::null_mut(),
        ifa_ifu: ptr::null_mut(),
        ifa_data: MARK.as_ptr().cast_mut().cast(),
    };
    let node = Box::leak(Box::new(Node {
        entry,
        address: encode(prefix.address()),
        mask: encode(mask),
        broadcast: encode(broadcast.map_or(mask, IpAddr::V4)),
    }));
    let point_to = |encoded: &Encoded| encoded.bytes().as_ptr().cast_mut().cast();
    (node.entry.ifa_addr, node.entry.ifa_netmask) = (point_to(&node.address), point_to(&node.mask));
    node.entry.ifa_ifu = broadcast.map_or(ptr::null_mut(), |_| point_to(&node.broadcast));
    ptr::from_mut(node).cast()
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn getifaddrs(list: *mut *mut ifaddrs) -> c_int {
    let outcome = real::getifaddrs(list);
    if outcome == 0 {
        let mut link = list;
        while !(*link).is_null() {
            link = &raw mut (**link).ifa_next;
        }
        for prefix in own_addresses() {
            *link = node(prefix);
            link = &raw mut (**link).ifa_next;
        }
    }
    outcome
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn freeifaddrs(mut list: *mut ifaddrs) {
    let mut link = &raw mut list;
    while let Some(entry) = (*link).as_mut() {
        if ptr::addr_eq(entry.ifa_data, MARK.as_ptr()) {
            *link = entry.ifa_next;
            drop(Box::from_raw(ptr::from_mut(entry).cast::<Node>()));
        } else {
            link = &raw mut entry.ifa_next;
        }
    }
    real::freeifaddrs(list);
}

#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn if_indextoname(
    index: c_uint,
    name: *mut c_char,
) -> *mut c_char {
    let Some(port) = port_at(index) else { return real::if_indextoname(index, name) };
    name.cast::<[u8; libc::IF_NAMESIZE]>().write(port.port_name);
    name
}

/// If the kernel and the stack both have an interface of this name, the kernel's is returned.
#[unsafe(no_mangle)]
pub(super) unsafe extern "C-unwind" fn if_nametoindex(name: CStrPtr) -> c_uint {
    let is_named =
        |it: &&Prefix| CStr::from_bytes_until_nul(&it.port_name) == Ok(CStr::from_ptr(name));
    let port = || own_addresses().find(is_named);
    match real::if_nametoindex(name) {
        0 => port().map_or(0, |it| index_of(Some(it.port))),
        index => index,
    }
}

/// Answers `SIOCGIFNAME` if the index belongs to one of the stack's ports, and returns whether it
/// did.
pub(super) unsafe fn name_port(request: *mut libc::ifreq) -> bool {
    // A program may keep the request in a buffer of bytes, at any alignment.
    let Some(request) = request.cast::<[u8; libc::IF_NAMESIZE + 4]>().as_mut() else {
        return false;
    };
    let [name @ .., a, b, c, d] = request;
    let port = port_at(u32::from_ne_bytes([*a, *b, *c, *d]));
    port.inspect(|port| *name = port.port_name).is_some()
}
