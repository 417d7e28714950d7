//! The host on which sockets are created, and the process's attachment to it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use fastsock_session::client::{AttachError, Attachment};
use parking_lot::Mutex;

/// One host of a daemon or of an embedded stack: an isolated set of ports, routes and sockets.
///
/// It is cheap to clone. If its daemon restarts, new sockets use the new one, and listeners and
/// UDP sockets move there by themselves.
#[derive(Clone)]
pub struct Host(Arc<HostState>);

struct HostState {
    /// The stack's runtime folder. `None` searches for a daemon as the shim does.
    folder: Option<PathBuf>,
    name: String,
    attachment: Mutex<Option<&'static Attachment>>,
}

impl Host {
    /// Attaches to the host of that name in the running daemon. The daemon is found through
    /// `FASTSOCK_DIR`, or else in its usual folders. An empty name means the first host.
    pub fn attach(name: &str) -> io::Result<Self> {
        // An attachment lasts as long as the process, so each is made once.
        static KNOWN: Mutex<BTreeMap<String, Host>> = Mutex::new(BTreeMap::new());
        let known = KNOWN.lock().entry(name.into()).or_insert_with(|| Self::at(None, name)).clone();
        known.attachment().map(|_| known)
    }

    /// The host that `FASTSOCK_HOST` names, or else the first.
    pub(crate) fn from_environment() -> io::Result<Self> {
        Self::attach(&std::env::var("FASTSOCK_HOST").unwrap_or_default())
    }

    pub(crate) fn at(folder: Option<PathBuf>, name: &str) -> Self {
        Self(Arc::new(HostState { folder, name: name.into(), attachment: Mutex::new(None) }))
    }

    pub(crate) fn attachment(&self) -> io::Result<&'static Attachment> {
        let (mut current, name) = (self.0.attachment.lock(), self.0.name.as_bytes());
        if let Some(alive) = current.filter(|it| !it.has_died()) {
            return Ok(alive);
        }
        let attached = match &self.0.folder {
            // An embedded stack is never restarted, so its sockets need not wait to be reopened.
            Some(folder) => Attachment::connect_in(folder, name),
            None => Attachment::connect(name).map(Attachment::enable_reopen),
        };
        Ok(*current.insert(attached.map_err(to_io_error)?))
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Host").field(&self.0.name).finish()
    }
}

/// The attachment that replaces `old` after a daemon restart. The whole process shares it.
pub(crate) fn successor_of(old: &Attachment) -> Option<&'static Attachment> {
    static KNOWN: Mutex<Vec<&'static Attachment>> = Mutex::new(Vec::new());
    let mut known = KNOWN.lock();
    known.retain(|it| !it.has_died());
    old.successor(&mut known).ok().filter(|it| it.is_successor_of(old))
}

fn to_io_error(error: AttachError) -> io::Error {
    let kind = match error {
        AttachError::NoDaemon(_) => io::ErrorKind::NetworkDown,
        AttachError::NoSuchHost(_) => io::ErrorKind::NotFound,
        AttachError::Denied | AttachError::UntrustedOwner { .. } => io::ErrorKind::PermissionDenied,
        _ => io::ErrorKind::Other,
    };
    io::Error::new(kind, error.to_string())
}
