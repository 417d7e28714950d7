//! `LDP_TRANSPARENT_TLS`: the stack speaks TLS on each of the program's TCP connections.

use std::fmt::Display;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use fastsock_session::client::Handle;
use fastsock_session::vcl::Trust;
use fastsock_session::{Errno, Protocol};

use crate::settings::{self, TransparentTls};

/// The kinds of warning. Each is printed only once.
enum Warning {
    CannotListen,
    CannotConnect,
    /// Either the program's key does not match its certificate, or a server's certificate was
    /// refused. Both give `EKEYREJECTED`. They share one warning so that the first, which stops
    /// every handshake, is not also reported as the second.
    KeyRejected,
    Inherited,
}

fn warn_once(warning: Warning, message: impl Display) {
    static GIVEN: AtomicU8 = AtomicU8::new(0);
    let bit = 1 << warning as u8;
    if GIVEN.fetch_or(bit, Relaxed) & bit == 0 {
        settings::warn(message);
    }
}

fn secure(tls: &TransparentTls, socket: &Handle, trust: Option<&Trust>) -> Result<(), Errno> {
    if socket.protocol() == Protocol::Udp || socket.is_listening() || socket.has_peer() {
        return Ok(());
    }
    let profile = tls.credentials.profile(socket.attachment(), trust).map_err(|error| {
        let warning = match (error.errno, trust) {
            (Errno::KEYREJECTED, _) => Warning::KeyRejected,
            (_, None) => Warning::CannotListen,
            (_, Some(_)) => Warning::CannotConnect,
        };
        warn_once(warning, error.message);
        error.errno
    })?;
    socket.use_tls(profile)
}

#[inline]
pub(crate) fn before_listen(socket: &Handle) -> Result<(), Errno> {
    settings::get().tls.as_ref().map_or(Ok(()), |tls| secure(tls, socket, None))
}

#[inline]
pub(crate) fn before_connect(socket: &Handle) -> Result<(), Errno> {
    settings::get().tls.as_ref().map_or(Ok(()), |tls| secure(tls, socket, Some(&tls.trust)))
}

/// Prints a remedy, because the program's own message for this errno, "Key was rejected by
/// service", gives none.
#[cold]
pub(crate) fn explain_refused_certificate() {
    warn_once(
        Warning::KeyRejected,
        format_args!("a server's TLS certificate is refused, and {}", Trust::REMEDY),
    );
}

/// Refuses a connection that an inherited listener has accepted without TLS.
#[inline]
pub(crate) fn after_accept(is_plain_tcp: impl FnOnce() -> bool) -> Result<(), Errno> {
    if settings::get().tls.is_none() || !is_plain_tcp() {
        return Ok(());
    }
    warn_once(
        Warning::Inherited,
        "an inherited listener has no TLS, so its connections are refused: let the program open \
         its own, or unset LDP_TRANSPARENT_TLS",
    );
    Err(Errno::CONNABORTED)
}
