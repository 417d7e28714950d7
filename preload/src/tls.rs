//! `LDP_TRANSPARENT_TLS`: the stack speaks TLS on each of the program's TCP connections.

use std::fmt::Display;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fastsock_session::client::Handle;
use fastsock_session::vcl::Trust;
use fastsock_session::{Errno, Protocol};

use crate::settings::{self, TransparentTls};

fn warn_once(message: impl Display) {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    if !HAS_WARNED.swap(true, Relaxed) {
        settings::warn(message);
    }
}

fn secure(tls: &TransparentTls, socket: &Handle, trust: Option<&Trust>) -> Result<(), Errno> {
    if socket.protocol() == Protocol::Udp || socket.is_listening() || socket.has_peer() {
        return Ok(());
    }
    let profile = tls.credentials.profile(socket.attachment(), trust).map_err(|error| {
        warn_once(error.message);
        error.errno
    })?;
    socket.use_tls(profile)
}

#[inline]
pub fn before_listen(socket: &Handle) -> Result<(), Errno> {
    settings::get().tls.as_ref().map_or(Ok(()), |tls| secure(tls, socket, None))
}

#[inline]
pub fn before_connect(socket: &Handle) -> Result<(), Errno> {
    settings::get().tls.as_ref().map_or(Ok(()), |tls| secure(tls, socket, Some(&tls.trust)))
}

/// The program's own words for this errno, "Key was rejected by service", name no remedy.
#[cold]
pub fn explain_refused_certificate() {
    warn_once(
        "a server's certificate was refused, for a reason that the daemon logs: to trust it, set \
         FASTSOCK_TLS_CA_FILE, and FASTSOCK_TLS_SERVER_NAME if it is not for the server's address",
    );
}

/// Refuses a connection that an inherited listener has taken in the clear.
#[inline]
pub fn after_accept(is_plain_tcp: impl FnOnce() -> bool) -> Result<(), Errno> {
    if settings::get().tls.is_none() || !is_plain_tcp() {
        return Ok(());
    }
    warn_once(
        "an inherited listener has no TLS, so its connections are refused: let the program open \
         its own, or unset LDP_TRANSPARENT_TLS",
    );
    Err(Errno::CONNABORTED)
}
