//! Frames that the kernel dropped on their way to a virtual device, because its ring was full.
//! The drivers of DPDK 22.11 do not report them.

#![allow(unsafe_code)]

use std::os::fd::RawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{DeviceSpec, sysfs};

/// The column of transmit drops among an interface's counters in `/proc/net/dev`.
const TX_DROP_COLUMN: usize = 11;

#[derive(Debug, Default)]
pub(crate) enum KernelDrops {
    #[default]
    None,
    /// The driver's sockets, and their total drops so far. The kernel clears its count when it is
    /// read.
    AfPacket(Vec<RawFd>, AtomicU64),
    /// The interface, and the drops that it had before the port started.
    Tap(String, u64),
}

impl KernelDrops {
    /// Starts counting for a device that has just started.
    pub(crate) fn of(device: &DeviceSpec) -> Self {
        match device.argument("iface") {
            Some(name) if device.is("net_af_packet") => {
                let sockets = packet_sockets(name);
                sockets.iter().for_each(|&socket| _ = take_drops(socket));
                Self::AfPacket(sockets, AtomicU64::new(0))
            }
            Some(name) if device.is("net_tap") => Self::Tap(name.to_owned(), tx_drops(name)),
            _ => Self::None,
        }
    }

    pub(crate) fn count(&self) -> u64 {
        match self {
            Self::None => 0,
            Self::AfPacket(sockets, total) => {
                let fresh = sockets.iter().copied().map(take_drops).sum();
                total.fetch_add(fresh, Ordering::Relaxed) + fresh
            }
            Self::Tap(name, earlier) => tx_drops(name).saturating_sub(*earlier),
        }
    }
}

/// The packet sockets bound to an interface. The driver does not expose them, so this searches the
/// process's descriptors.
fn packet_sockets(interface: &str) -> Vec<RawFd> {
    let name = std::ffi::CString::new(interface).expect("devices hold no NUL");
    // SAFETY: the name is a C string.
    let index = unsafe { libc::if_nametoindex(name.as_ptr()) };
    let is_bound_to_it = |&descriptor: &RawFd| {
        // SAFETY: the address is plain integers, for which zero is a value.
        let mut address: libc::sockaddr_ll = unsafe { std::mem::zeroed() };
        let mut length = size_of_val(&address) as libc::socklen_t;
        // SAFETY: the kernel writes at most `length` bytes, and refuses what is no socket.
        let result =
            unsafe { libc::getsockname(descriptor, (&raw mut address).cast(), &mut length) };
        result == 0
            && i32::from(address.sll_family) == libc::AF_PACKET
            && address.sll_ifindex.cast_unsigned() == index
    };
    let descriptors = sysfs::names("/proc/self/fd").into_iter().filter_map(|it| it.parse().ok());
    descriptors.filter(is_bound_to_it).collect()
}

/// The drops since the last call (packet(7), `PACKET_STATISTICS`).
fn take_drops(socket: RawFd) -> u64 {
    let mut counts = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
    let mut length = size_of_val(&counts) as libc::socklen_t;
    let (level, option) = (libc::SOL_PACKET, libc::PACKET_STATISTICS);
    // SAFETY: the kernel writes at most `length` bytes, and none if the call fails.
    unsafe { libc::getsockopt(socket, level, option, (&raw mut counts).cast(), &mut length) };
    counts.tp_drops.into()
}

/// The kernel's transmit drops on an interface. On a tap, those are the port's receive drops.
fn tx_drops(interface: &str) -> u64 {
    let counters = sysfs::interface_counters(interface);
    counters.and_then(|it| it.split_whitespace().nth(TX_DROP_COLUMN)?.parse().ok()).unwrap_or(0)
}
