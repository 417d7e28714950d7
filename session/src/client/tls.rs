//! Turning on TLS for a session. All cryptography happens in the stack.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;

use super::{Attachment, Handle};
use crate::Errno;
use crate::control::{Request, RequestKind};
use crate::shared::{Opt, kind};
use crate::tls::TlsSettings;

/// TLS settings that the daemon has accepted. A profile is valid within one application, including
/// its forks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TlsProfile(pub(crate) u32);

impl Attachment {
    /// Registers `settings` with the daemon. On failure, [`crate::tls::Fault::from_errno`] tells
    /// what was wrong with them.
    pub fn add_tls_profile(&self, settings: TlsSettings) -> Result<TlsProfile, Errno> {
        let file = settings.to_file()?;
        self.request_number(&Request::new(RequestKind::AddTls), &[file.as_fd()]).map(TlsProfile)
    }

    /// Makes the daemon forget `profile`. Sockets that already listen or connect with it are not
    /// affected.
    pub fn remove_tls_profile(&self, profile: TlsProfile) {
        let mut request = Request::new(RequestKind::RemoveTls);
        request.slot = profile.0;
        let _ = self.request_number(&request, &[]);
    }
}

impl Handle {
    pub fn is_tls(&self) -> bool {
        self.is(kind::TLS)
    }

    /// Turns on TLS for a TCP socket that is about to listen or connect.
    pub fn use_tls(&self, profile: TlsProfile) -> Result<(), Errno> {
        self.slot().own.tls_profile.store(profile.0, Relaxed);
        self.set_kind(kind::TLS);
        // Nagle's algorithm would delay the first data until the handshake's last segment is
        // acknowledged.
        self.set_option(Opt::NoDelay, 1)
    }
}
