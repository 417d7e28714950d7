//! The TLS settings that sessions pass to a host.

use std::sync::Arc;

use rustls::{ClientConnection, ServerConfig};

/// The server or client state that turns one socket into a TLS socket.
pub struct Security(pub(crate) Role);

pub(crate) enum Role {
    Server(Arc<ServerConfig>),
    Client(Box<ClientConnection>),
}
