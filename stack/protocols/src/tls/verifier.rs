//! How a client verifies a server's certificate.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::provider::PROVIDER;

#[derive(Debug, Default)]
pub(super) struct Verifier {
    /// `None` accepts any certificate.
    chains: Option<Arc<WebPkiServerVerifier>>,
    trusted: Vec<CertificateDer<'static>>,
    has_warned: AtomicBool,
}

impl Verifier {
    /// `None` if none of the certificates is usable.
    pub(super) fn new(trusted: Vec<CertificateDer<'static>>) -> Option<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let builder = WebPkiServerVerifier::builder_with_provider(roots.into(), PROVIDER.clone());
        Some(Self { chains: Some(builder.build().ok()?), trusted, has_warned: false.into() })
    }

    pub(super) fn trusting_anyone() -> Self {
        Self::default()
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(chains) = &self.chains else { return Ok(ServerCertVerified::assertion()) };
        let verdict = match chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // `openssl req -x509` marks its certificates as authorities. webpki checks the dates of
            // such a certificate and then refuses it for a server. Accept it, because the user has
            // listed this exact certificate as trusted.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.trusted.contains(certificate) =>
            {
                ParsedCertificate::try_from(certificate)
                    .and_then(|parsed| verify_server_name(&parsed, name))
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        };
        // Log the reason, since the program gets only an errno. Log it only once, since a peer
        // decides how often this happens.
        if let Err(error) = &verdict
            && !self.has_warned.swap(true, Relaxed)
        {
            tracing::warn!(
                "a TLS client refused {}: {:?}; see FASTSOCK_TLS_CA_FILE and FASTSOCK_TLS_SERVER_NAME",
                name.to_str(),
                error.to_string(),
            );
        }
        verdict
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        verify_tls12_signature(message, certificate, signed, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        verify_tls13_signature(message, certificate, signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
