//! A program's certificates and keys, made ready for use.

use std::net::IpAddr;
use std::sync::Arc;

use fastsock_session::Errno;
use fastsock_session::tls::{Fault, Side, TlsSettings};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, ServerConfig};

use super::provider::PROVIDER;
use super::verifier::Verifier;
use crate::boundary::sessions::{Role, Security};

/// A server's or client's TLS configuration. It is cheap to clone, and any lcore may use it.
#[derive(Clone)]
pub struct Profile(Config);

#[derive(Clone)]
enum Config {
    Server(Arc<ServerConfig>),
    /// Without a name, the server's certificate must be for its address.
    Client(Arc<ClientConfig>, Option<ServerName<'static>>),
}

impl Profile {
    /// Parses the certificates and keys. This takes milliseconds, so an lcore must not call it.
    pub fn new(settings: &TlsSettings) -> Result<Self, Fault> {
        match settings.side {
            Side::Server => server(settings),
            Side::Client | Side::TrustingClient => client(settings),
        }
        .map(Self)
    }

    pub fn to_listen(&self) -> Result<Security, Errno> {
        let Config::Server(config) = &self.0 else { return Err(Errno::NOKEY) };
        Ok(Security(Role::Server(config.clone())))
    }

    pub fn to_connect(&self, server: IpAddr) -> Result<Security, Errno> {
        let Config::Client(config, name) = &self.0 else { return Err(Errno::NOKEY) };
        let name = name.clone().unwrap_or(server.into());
        let connection = ClientConnection::new(config.clone(), name).map_err(|_| Errno::PROTO)?;
        Ok(Security(Role::Client(connection.into())))
    }
}

const HAS_SUITES: &str = "ring has cipher suites for the default versions";

fn server(settings: &TlsSettings) -> Result<Config, Fault> {
    let builder = ServerConfig::builder_with_provider(PROVIDER.clone());
    let builder = builder.with_safe_default_protocol_versions().expect(HAS_SUITES);
    let config = builder.with_no_client_auth().with_cert_resolver(identity(settings)?);
    Ok(Config::Server(config.into()))
}

fn client(settings: &TlsSettings) -> Result<Config, Fault> {
    let verifier = match settings.side {
        Side::TrustingClient => Verifier::trusting_anyone(),
        _ => {
            certificates(settings.authorities).and_then(Verifier::new).ok_or(Fault::Authorities)?
        }
    };
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone());
    let builder = builder.with_safe_default_protocol_versions().expect(HAS_SUITES);
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match (settings.certificate, settings.key) {
        ([], []) => builder.with_no_client_auth(),
        _ => builder.with_client_cert_resolver(identity(settings)?),
    };
    let name = match settings.server_name {
        [] => None,
        name => Some(ServerName::try_from(name).map_err(|_| Fault::ServerName)?.to_owned()),
    };
    Ok(Config::Client(config.into(), name))
}

fn identity(settings: &TlsSettings) -> Result<Arc<SingleCertAndKey>, Fault> {
    let chain = certificates(settings.certificate).ok_or(Fault::Certificate)?;
    let key = PrivateKeyDer::from_pem_slice(pem(settings.key)).map_err(|_| Fault::Key)?;
    let key = PROVIDER.key_provider.load_private_key(key).map_err(|_| Fault::Key)?;
    let identity = CertifiedKey::new(chain, key);
    match identity.keys_match() {
        Ok(()) => Ok(Arc::new(identity.into())),
        Err(rustls::Error::InconsistentKeys(_)) => Err(Fault::Mismatch),
        Err(_) => Err(Fault::Certificate),
    }
}

/// Parses PEM certificates. `None` if any is malformed or there are none.
fn certificates(text: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem(text)).collect();
    all.ok().filter(|all| !all.is_empty())
}

/// Strips the byte-order mark that editors put first, and the final NUL that C programs include.
fn pem(text: &[u8]) -> &[u8] {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    text.strip_suffix(b"\0").unwrap_or(text)
}
