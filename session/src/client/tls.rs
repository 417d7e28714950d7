//! Asking the stack to speak TLS on a session. No cryptography happens on this side.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;

use super::{Attachment, Handle};
use crate::Errno;
use crate::control::{Request, RequestKind};
use crate::shared::{Opt, kind};
use crate::tls::TlsSettings;

/// Settings that the daemon has accepted. It is good in one application, forks included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TlsProfile(pub(crate) u32);

impl Attachment {
    /// [`crate::tls::Fault::from_errno`] tells what was wrong with the settings.
    pub fn add_tls_profile(&self, settings: TlsSettings) -> Result<TlsProfile, Errno> {
        let file = settings.to_file()?;
        self.ask_for_number(&Request::new(RequestKind::AddTls), &[file.as_fd()]).map(TlsProfile)
    }

    /// Sockets that already listen or connect with it are not affected.
    pub fn remove_tls_profile(&self, profile: TlsProfile) {
        let mut request = Request::new(RequestKind::RemoveTls);
        request.slot = profile.0;
        let _ = self.ask_for_number(&request, &[]);
    }
}

impl Handle {
    pub fn speaks_tls(&self) -> bool {
        self.is(kind::TLS)
    }

    /// For a TCP socket that is about to listen or connect.
    pub fn use_tls(&self, profile: TlsProfile) -> Result<(), Errno> {
        self.slot().own.tls_profile.store(profile.0, Relaxed);
        self.mark(kind::TLS);
        // Nagle's rule would hold the first data back behind the handshake's last segment.
        self.set_option(Opt::NoDelay, 1)
    }
}
