//! Recognising the kernel's own addresses, which a route of the stack's would send to a gateway.
//!
//! The program's kernel is asked, since the daemon may be in another network namespace. The tables
//! here hold hashes in single words, so they need no lock and are safe in handlers and forks.

use std::hash::{BuildHasher, Hash};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastsock_session::Errno;
use fastsock_session::client::{Handle, thread};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::time::ClockId;

const PLACES: usize = 4096;
/// In an answer, these bits hold the millisecond in which it was given. Bit 0 says yes, and the
/// high bits are those of the address's hash.
const TIME: u64 = (1 << 24) - 2;
const TAG: u64 = !(TIME | 1);

static ANSWERS: [AtomicU64; PLACES] = [const { AtomicU64::new(0) }; PLACES];
/// Pairs of a socket and a peer whose last datagram came through the stack.
static HEARD_ON_STACK: [AtomicU64; PLACES] = [const { AtomicU64::new(0) }; PLACES];

/// Whether traffic from `socket` to `remote` belongs in the kernel, because the address is its own.
pub fn applies(socket: &Handle, remote: SocketAddr) -> bool {
    let (place, hash) = find(&HEARD_ON_STACK, (ptr::from_ref(socket), remote));
    // A reply must come from the address that the question went to.
    let is_reply = socket.kernel_half().is_set() && place.load(Relaxed) == hash;
    !is_reply && is_local(remote.ip())
}

/// For a datagram on a socket that is on both sides.
pub fn note_sender(socket: &Handle, sender: SocketAddr, is_on_stack: bool) {
    let (place, hash) = find(&HEARD_ON_STACK, (ptr::from_ref(socket), sender));
    if (place.load(Relaxed) == hash) != is_on_stack {
        place.store(if is_on_stack { hash } else { 0 }, Relaxed);
    }
}

fn find(table: &[AtomicU64; PLACES], key: impl Hash) -> (&AtomicU64, u64) {
    let hash = foldhash::quality::FixedState::default().hash_one(key);
    (&table[hash as usize % PLACES], hash)
}

/// Asks once a millisecond at most, so that a stream of datagrams or connections pays little.
fn is_local(address: IpAddr) -> bool {
    let now = rustix::time::clock_gettime(ClockId::Monotonic);
    let time = ((now.tv_sec * 1000 + now.tv_nsec / 1_000_000) as u64) << 1 & TIME;
    let (place, hash) = find(&ANSWERS, address);
    let last = Some(place.load(Relaxed)).filter(|answer| answer & TAG == hash & TAG);
    let was_local = last.map(|answer| answer & 1 == 1);
    // A seccomp filter may end the process for making a socket.
    if last.is_some_and(|answer| answer & TIME == time) || thread::is_confined() {
        return was_local == Some(true);
    }
    let asked = match address {
        IpAddr::V4(address) => has_ipv4(address),
        IpAddr::V6(address) => has_ipv6(address),
    };
    // A program that cannot make a socket, as at its limit of descriptors, still has the stack.
    let is_local = asked.unwrap_or(was_local == Some(true));
    place.store(hash & TAG | time | u64::from(is_local), Relaxed);
    is_local
}

/// Linux takes for `IP_MULTICAST_IF` only what it routes locally. `bind` would take any address
/// under `ip_nonlocal_bind`, and services are often denied netlink.
fn has_ipv4(address: Ipv4Addr) -> Result<bool, Errno> {
    Ok(rustix::net::sockopt::set_ip_multicast_if(probe(AddressFamily::INET)?, &address).is_ok())
}

/// RFC 6724 §5, rule 1: the source for one of a host's own addresses is that address. Connecting
/// a UDP socket sends nothing.
fn has_ipv6(address: Ipv6Addr) -> Result<bool, Errno> {
    const DISCARD: u16 = 9;
    let probe = probe(AddressFamily::INET6)?;
    Ok(rustix::net::connect(&probe, &SocketAddr::from((address, DISCARD))).is_ok()
        && SocketAddr::try_from(rustix::net::getsockname(&probe)?)?.ip() == address)
}

fn probe(family: AddressFamily) -> Result<OwnedFd, Errno> {
    rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
}
