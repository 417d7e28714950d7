//! `LDP_TRANSPARENT_TLS`: the stack speaks TLS on each of the program's TCP connections.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fastsock_session::client::Handle;
use fastsock_session::vcl::{Credentials, Trust, VclConfig};
use fastsock_session::{Errno, Protocol};

use crate::settings;

pub struct TransparentTls {
    credentials: Credentials,
    trust: Trust,
    has_warned: AtomicBool,
}

impl TransparentTls {
    pub fn new(config: &VclConfig) -> Self {
        let (credentials, trust) = (Credentials::from_files(config), Trust::from_environment());
        Self { credentials, trust, has_warned: false.into() }
    }

    fn secure(&self, socket: &Handle, trust: Option<&Trust>) -> Result<(), Errno> {
        if socket.protocol() == Protocol::Udp || socket.is_listening() || socket.has_peer() {
            return Ok(());
        }
        let profile = self.credentials.profile(socket.attachment(), trust).map_err(|error| {
            if !self.has_warned.swap(true, Relaxed) {
                settings::warn(error.message);
            }
            error.errno
        })?;
        socket.use_tls(profile)
    }
}

#[inline]
pub fn before_listen(socket: &Handle) -> Result<(), Errno> {
    settings::get().tls.as_ref().map_or(Ok(()), |tls| tls.secure(socket, None))
}

#[inline]
pub fn before_connect(socket: &Handle) -> Result<(), Errno> {
    settings::get().tls.as_ref().map_or(Ok(()), |tls| tls.secure(socket, Some(&tls.trust)))
}
