//! `getifaddrs`, with the stack's ports after the kernel's interfaces.

use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ptr;

use fastsock_session::control::Prefix;
use libc::ifaddrs;

use crate::address::Encoded;
use crate::entry::quietly;
use crate::{attach, real};

/// Marks our entries, and reads as statistics that are all zero.
static MARK: [u64; 32] = [0; 32];

#[repr(C)]
struct Node {
    entry: ifaddrs,
    address: Encoded,
    mask: Encoded,
    broadcast: Encoded,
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
pub unsafe extern "C-unwind" fn getifaddrs(list: *mut *mut ifaddrs) -> c_int {
    let outcome = real::getifaddrs(list);
    if outcome == 0 {
        let mut link = list;
        while !(*link).is_null() {
            link = &raw mut (**link).ifa_next;
        }
        let prefixes = quietly(|| attach::own(false)).into_iter().flat_map(|own| own.prefixes());
        for prefix in prefixes.filter(|prefix| prefix.is_own == 1) {
            *link = node(prefix);
            link = &raw mut (**link).ifa_next;
        }
    }
    outcome
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn freeifaddrs(mut list: *mut ifaddrs) {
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
