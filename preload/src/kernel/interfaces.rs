//! The stack's ports as interfaces, with indexes beside the kernel's.

use fastsock_session::Errno;
use fastsock_session::client::{Attachment, Handle};
use fastsock_session::control::Prefix;

use crate::abi::errno::with_errno_saved;
use crate::attach;

const LOOPBACK_INDEX: u32 = 1;
/// The index of the first port, well above those of the kernel's interfaces.
const FIRST_PORT_INDEX: u32 = 1 << 16;

/// The interface index of a port. `None` means loopback.
pub fn index_of(port: Option<u16>) -> u32 {
    port.map_or(LOOPBACK_INDEX, |port| FIRST_PORT_INDEX + u32::from(port))
}

/// The addresses of this process's host, each with its port's details.
pub fn own_addresses() -> impl Iterator<Item = &'static Prefix> {
    with_errno_saved(|| attach::own(false)).into_iter().flat_map(Attachment::prefixes)
}

pub fn port_at(index: u32) -> Option<&'static Prefix> {
    (index >= FIRST_PORT_INDEX).then(own_addresses)?.find(|it| index_of(Some(it.port)) == index)
}

/// Checks the interface index in an outgoing datagram's packet info. The route chooses the port
/// whatever the index is.
pub fn check_index(socket: &Handle, index: u32) -> Result<(), Errno> {
    let is_port = || socket.attachment().prefixes().any(|it| index_of(Some(it.port)) == index);
    if index <= LOOPBACK_INDEX || is_port() { Ok(()) } else { Err(Errno::NODEV) }
}
