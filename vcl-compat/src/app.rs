//! What a program's workers share: its settings, its daemon and its certificates.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

use fastsock_session::Errno;
use fastsock_session::client::{Attachment, REOPEN_TICK, TlsProfile, lock};
use fastsock_session::vcl::{Credentials, Pem, TlsError, Trust, VclConfig};

/// The certificate index of a session that has been given none.
pub(crate) const NO_CERTIFICATE: u32 = 0;
/// The most distinct warnings to print. Some name a peer, so their memory and noise need a limit.
const MAX_WARNINGS: usize = 64;

pub(crate) struct App {
    pub config: VclConfig,
    chosen_host: Vec<u8>,
    /// The current attachment, and the time of the last attempt to attach.
    attachment: Mutex<(&'static Attachment, Instant)>,
    certificates: Mutex<Certificates>,
    trust: OnceLock<Trust>,
    warnings: Mutex<HashSet<String>>,
}

struct Certificates {
    by_index: BTreeMap<u32, Credentials>,
    last_index: u32,
}

impl App {
    pub(crate) fn attach(config: VclConfig) -> Result<Self, String> {
        config.warnings.iter().for_each(print_line);
        config.debug_notes.iter().filter(|_| config.is_verbose).for_each(print_line);
        let chosen_host = std::env::var_os("FASTSOCK_HOST").unwrap_or_default().into_vec();
        let attachment = config.attach(&chosen_host)?;
        let missing = || Pem::given("VPPCOM_ATTR_SET_CKPAIR (which is not set)", b"");
        let by_index = [(NO_CERTIFICATE, Credentials::new(missing(), missing()))].into();
        let app = Self {
            config,
            chosen_host,
            attachment: Mutex::new((attachment, Instant::now())),
            certificates: Mutex::new(Certificates { by_index, last_index: NO_CERTIFICATE }),
            trust: OnceLock::new(),
            warnings: Mutex::default(),
        };
        app.debug(format_args!("attached to host {}", String::from_utf8_lossy(attachment.host())));
        Ok(app)
    }

    pub(crate) fn attachment(&self) -> &'static Attachment {
        lock(&self.attachment).0
    }

    /// Returns a live attachment. If the daemon has died, tries to attach to a new one.
    pub(crate) fn reattach(&self) -> Option<&'static Attachment> {
        let (attachment, tried_at) = &mut *lock(&self.attachment);
        if attachment.is_dead() && tried_at.elapsed() >= REOPEN_TICK {
            *tried_at = Instant::now();
            *attachment = self.config.attach(&self.chosen_host).ok()?;
        }
        Some(*attachment).filter(|attachment| !attachment.is_dead())
    }

    pub(crate) fn add_certificate(&self, certificate: &[u8], key: &[u8]) -> Result<u32, Errno> {
        let credentials = Credentials::new(
            Pem::given("vppcom_cert_key_pair_t.cert", certificate),
            Pem::given("vppcom_cert_key_pair_t.key", key),
        );
        credentials
            .profile(self.attachment(), None)
            .map_err(|error| self.report_tls_error(error))?;
        let certificates = &mut *lock(&self.certificates);
        certificates.last_index += 1;
        certificates.by_index.insert(certificates.last_index, credentials);
        Ok(certificates.last_index)
    }

    pub(crate) fn remove_certificate(&self, index: u32) -> Result<(), Errno> {
        let mut certificates = lock(&self.certificates);
        let removed = (index != NO_CERTIFICATE).then(|| certificates.by_index.remove(&index));
        removed.flatten().ok_or(Errno::INVAL)?.remove_profiles(self.attachment());
        Ok(())
    }

    pub(crate) fn has_certificate(&self, index: u32) -> bool {
        lock(&self.certificates).by_index.contains_key(&index)
    }

    pub(crate) fn server_profile(
        &self,
        attachment: &Attachment,
        index: u32,
    ) -> Result<TlsProfile, Errno> {
        self.profile(attachment, index, None)
    }

    pub(crate) fn client_profile(
        &self,
        attachment: &Attachment,
        index: u32,
    ) -> Result<TlsProfile, Errno> {
        self.profile(attachment, index, Some(self.trust.get_or_init(Trust::from_environment)))
    }

    fn profile(
        &self,
        attachment: &Attachment,
        index: u32,
        trust: Option<&Trust>,
    ) -> Result<TlsProfile, Errno> {
        let certificates = lock(&self.certificates);
        let credentials = certificates.by_index.get(&index).ok_or(Errno::INVAL)?;
        credentials.profile(attachment, trust).map_err(|error| self.report_tls_error(error))
    }

    fn report_tls_error(&self, error: TlsError) -> Errno {
        self.warn(error.message);
        Errno::INVAL
    }

    /// Prints a cause that VCL's few error codes cannot express. Each message is printed only once.
    pub(crate) fn warn(&self, message: String) {
        let mut printed = lock(&self.warnings);
        if printed.len() < MAX_WARNINGS && !printed.contains(&message) {
            print_line(&message);
            printed.insert(message);
        }
    }

    pub(crate) fn debug(&self, message: impl Display) {
        if self.config.is_verbose {
            print_line(message);
        }
    }
}

/// Prints a line with a single write, so that lines from different threads do not mix.
pub(crate) fn print_line(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("fastsock: {message}\n").as_bytes());
}
