//! `LDP_TRANSPARENT_TLS`: the stack speaks TLS on each of the program's TCP connections.

use std::fmt::Display;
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

    fn warn_once(&self, message: impl Display) {
        if !self.has_warned.swap(true, Relaxed) {
            settings::warn(message);
        }
    }

    fn secure(&self, socket: &Handle, trust: Option<&Trust>) -> Result<(), Errno> {
        if socket.protocol() == Protocol::Udp || socket.is_listening() || socket.has_peer() {
            return Ok(());
        }
        let profile = self.credentials.profile(socket.attachment(), trust).map_err(|error| {
            self.warn_once(error.message);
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

/// Refuses a connection that an inherited listener has taken in the clear.
#[inline]
pub fn after_accept(is_plain_tcp: impl FnOnce() -> bool) -> Result<(), Errno> {
    let Some(tls) = settings::get().tls.as_ref().filter(|_| is_plain_tcp()) else { return Ok(()) };
    tls.warn_once(
        "an inherited listener has no TLS, so its connections are refused: let the program open \
         its own, or unset LDP_TRANSPARENT_TLS",
    );
    Err(Errno::CONNABORTED)
}
