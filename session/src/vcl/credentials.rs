//! A program's TLS certificate, key and trusted authorities, and the messages that explain why one
//! is unusable.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{VclConfig, read_file};
use crate::Errno;
use crate::client::{Attachment, TlsProfile};
use crate::tls::{Fault, MAX_PROFILES, MAX_TEXT, MAX_TOTAL, Side, TlsSettings};

/// The files in which distributions keep their certificate authorities.
const SYSTEM_AUTHORITIES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

#[derive(Debug)]
pub struct TlsError {
    pub errno: Errno,
    pub message: String,
}

impl fmt::Display for TlsError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for TlsError {}

/// A PEM text, and the name by which messages refer to it.
pub struct Pem {
    origin: String,
    /// The text, which is empty if none was given, or the error from reading it.
    text: Result<Vec<u8>, Errno>,
}

impl Pem {
    pub fn given(origin: &str, text: &[u8]) -> Self {
        let text = if text.len() > MAX_TEXT { Err(Errno::FBIG) } else { Ok(text.to_vec()) };
        Self { origin: origin.into(), text }
    }

    fn read(variable: &str, path: &Path) -> Self {
        if path.as_os_str().is_empty() {
            return Self::given(&format!("{variable} (which is not set)"), b"");
        }
        let non_empty = |text: Vec<u8>| (!text.is_empty()).then_some(text).ok_or(Errno::NODATA);
        let text = read_file(path, MAX_TEXT).and_then(non_empty);
        Self { origin: format!("{} ({variable})", path.display()), text }
    }

    fn text(&self) -> Result<&[u8], TlsError> {
        self.text.as_deref().map_err(|&errno| TlsError {
            errno,
            message: format!("TLS cannot read {}: {errno}", self.origin),
        })
    }
}

/// How a client verifies a server's certificate. VCL has no variables for this, because it verifies
/// nothing.
pub struct Trust {
    /// `None` accepts any certificate.
    authorities: Option<Pem>,
    server_name: Vec<u8>,
}

impl Trust {
    /// The advice to print when a server's certificate is refused.
    pub const REMEDY: &str = "the daemon's log says why: to trust it, set FASTSOCK_TLS_CA_FILE, \
        and FASTSOCK_TLS_SERVER_NAME if it is not for the server's address; FASTSOCK_TLS_VERIFY=0 \
        accepts any certificate";

    pub fn from_environment() -> Self {
        let value = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let read = |name| value(name).map(|path: OsString| Pem::read(name, path.as_ref()));
        let system_default = || {
            let path = SYSTEM_AUTHORITIES.into_iter().find(|path| Path::new(path).exists());
            let path = Path::new(path.unwrap_or(SYSTEM_AUTHORITIES[0]));
            Pem::read("the default FASTSOCK_TLS_CA_FILE", path)
        };
        let verifies = value("FASTSOCK_TLS_VERIFY").is_none_or(|value| value != "0");
        Self {
            authorities: verifies.then(|| {
                let chosen = read("FASTSOCK_TLS_CA_FILE").or_else(|| read("SSL_CERT_FILE"));
                chosen.unwrap_or_else(system_default)
            }),
            server_name: value("FASTSOCK_TLS_SERVER_NAME").unwrap_or_default().into_vec(),
        }
    }
}

pub struct Credentials {
    certificate: Pem,
    key: Pem,
    server: CachedProfile,
    client: CachedProfile,
}

impl Credentials {
    pub fn new(certificate: Pem, key: Pem) -> Self {
        Self {
            certificate,
            key,
            server: CachedProfile::default(),
            client: CachedProfile::default(),
        }
    }

    /// Reads the files immediately, because a server may drop its privileges later.
    pub fn from_files(config: &VclConfig) -> Self {
        let certificate = Pem::read("LDP_TLS_CERT_FILE", &config.certificate_file);
        Self::new(certificate, Pem::read("LDP_TLS_KEY_FILE", &config.key_file))
    }

    /// Returns the profile for listeners or, if `trust` is given, for clients. Each is registered
    /// with the daemon only once.
    pub fn profile(
        &self,
        attachment: &Attachment,
        trust: Option<&Trust>,
    ) -> Result<TlsProfile, TlsError> {
        let cached = if trust.is_some() { &self.client } else { &self.server };
        if let Some(profile) = cached.get(attachment) {
            return Ok(profile);
        }
        let authorities = trust.and_then(|trust| trust.authorities.as_ref());
        let settings = TlsSettings {
            side: match (trust, authorities) {
                (None, _) => Side::Server,
                (_, None) => Side::TrustingClient,
                _ => Side::Client,
            },
            certificate: self.certificate.text()?,
            key: self.key.text()?,
            authorities: authorities.map_or(Ok(&[][..]), Pem::text)?,
            server_name: trust.map_or(&[], |trust| &trust.server_name),
        };
        let added = attachment.add_tls_profile(settings);
        let profile = added.map_err(|errno| self.explain(errno, authorities))?;
        cached.set(attachment, profile);
        Ok(profile)
    }

    /// Removes both profiles from the daemon.
    pub fn remove_profiles(&self, attachment: &Attachment) {
        let profiles = [&self.server, &self.client].map(|cached| cached.get(attachment));
        profiles.into_iter().flatten().for_each(|profile| attachment.remove_tls_profile(profile));
    }

    fn explain(&self, errno: Errno, authorities: Option<&Pem>) -> TlsError {
        let (certificate, key) = (&self.certificate.origin, &self.key.origin);
        let message = match Fault::from_errno(errno) {
            Some(Fault::Certificate) => {
                format!("TLS needs an X.509 v3 certificate, as PEM, in {certificate}")
            }
            Some(Fault::Key) => format!(
                "TLS needs a private key in {key}: PEM with no passphrase, for RSA of 2048 to 4096 \
                 bits, P-256, P-384 or Ed25519"
            ),
            Some(Fault::Mismatch) => {
                format!(
                    "the key in {key} does not belong to the first certificate in {certificate}"
                )
            }
            Some(Fault::Authorities) => format!(
                "TLS needs the certificates to trust, as PEM, in {}",
                authorities.map_or("FASTSOCK_TLS_CA_FILE", |pem| &pem.origin)
            ),
            Some(Fault::ServerName) => "FASTSOCK_TLS_SERVER_NAME is no DNS name or address".into(),
            None if errno == Errno::NOSPC => {
                format!(
                    "a program can have {MAX_PROFILES} certificates, of {} MiB in all: delete some",
                    MAX_TOTAL >> 20
                )
            }
            None => format!("the daemon did not take the TLS settings: {errno}"),
        };
        TlsError { errno, message }
    }
}

/// A profile's number, packed with the low 48 bits of its application's id. It is one word, so that
/// a fork never sees it half updated.
#[derive(Default)]
struct CachedProfile(AtomicU64);

impl CachedProfile {
    const NUMBER: u64 = 0xffff;

    fn get(&self, attachment: &Attachment) -> Option<TlsProfile> {
        let word = self.0.load(Relaxed);
        let is_current = word != 0 && word & !Self::NUMBER == attachment.application() << 16;
        is_current.then_some(TlsProfile((word & Self::NUMBER) as u32))
    }

    fn set(&self, attachment: &Attachment, profile: TlsProfile) {
        self.0.store(attachment.application() << 16 | u64::from(profile.0), Relaxed);
    }
}
