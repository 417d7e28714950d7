//! The interface indexes that programs see for the stack's ports.

use fastsock_session::Errno;
use fastsock_session::client::Handle;
pub(crate) use fastsock_session::network::FIRST_PORT_INDEX;

const LOOPBACK_INDEX: u32 = 1;

/// The interface index of a port. `None` means loopback.
pub(crate) fn index_of(port: Option<u16>) -> u32 {
    port.map_or(LOOPBACK_INDEX, |port| FIRST_PORT_INDEX + u32::from(port))
}

/// Checks the interface index in an outgoing datagram's packet info. The route chooses the port
/// whatever the index is.
pub(crate) fn check_index(socket: &Handle, index: u32) -> Result<(), Errno> {
    let is_port = || socket.attachment().prefixes().any(|it| index_of(Some(it.port)) == index);
    if index <= LOOPBACK_INDEX || is_port() { Ok(()) } else { Err(Errno::NODEV) }
}
