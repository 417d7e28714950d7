//! What sessions hand a host to put TLS on a socket.

use std::sync::Arc;

use rustls::{ClientConnection, ServerConfig};

/// What makes one socket a TLS socket.
pub struct Security(pub(crate) Role);

pub(crate) enum Role {
    Server(Arc<ServerConfig>),
    Client(Box<ClientConnection>),
}
