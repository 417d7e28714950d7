//! The settings of VPP's VCL, which both C libraries obey: `vcl.conf`, and the `VCL_*` and `LDP_*`
//! variables that override it.

mod conf;
mod credentials;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use self::credentials::{Credentials, Pem, TlsError, Trust};
use crate::Errno;
use crate::client::{AttachError, Attachment, Handle};
use crate::shared::Opt;

const DEFAULT_FILE: &str = "/etc/vpp/vcl.conf";
const MAX_FILE: usize = 1 << 20;
const DEFAULT_FIFO_SIZE: u32 = 1 << 20;
/// A VCL handle has its worker's index in the top byte and must not be negative, which limits the
/// number of workers.
pub const MAX_WORKERS: usize = 128;

/// Variables that VCL accepts and that have no effect in fastsock.
const IGNORED_VARIABLES: &[&str] = &[
    "VCL_API_PREFIX",
    "VCL_APP_NAMESPACE_SECRET",
    "VCL_APP_PROXY_TRANSPORT_TCP",
    "VCL_APP_PROXY_TRANSPORT_UDP",
    "VCL_APP_SCOPE_GLOBAL",
    "VCL_APP_SCOPE_LOCAL",
    "VCL_VPP_API_SOCKET",
    "LDP_APP_NAME",
    "LDP_SID_BIT",
];

#[derive(Clone, Debug, PartialEq)]
pub struct VclConfig {
    pub namespace_id: String,
    /// The path of VPP's app socket. Only its last component is used, as a host's name.
    pub app_socket: String,
    pub max_workers: usize,
    pub rx_fifo_size: u32,
    pub tx_fifo_size: u32,
    /// The time limit of a blocking connect.
    pub session_timeout: Duration,
    pub use_mq_eventfd: bool,
    pub is_verbose: bool,
    pub transparent_tls: bool,
    /// The path is empty if no certificate was given.
    pub certificate_file: PathBuf,
    pub key_file: PathBuf,
    /// Problems with the settings, which are always printed.
    pub warnings: Vec<String>,
    /// Notes on the settings, which are printed only with debug output.
    pub debug_notes: Vec<String>,
}

impl Default for VclConfig {
    fn default() -> Self {
        Self {
            namespace_id: String::new(),
            app_socket: String::new(),
            max_workers: 16,
            rx_fifo_size: DEFAULT_FIFO_SIZE,
            tx_fifo_size: DEFAULT_FIFO_SIZE,
            session_timeout: Duration::from_secs(600),
            use_mq_eventfd: false,
            is_verbose: false,
            transparent_tls: false,
            certificate_file: PathBuf::new(),
            key_file: PathBuf::new(),
            warnings: Vec::new(),
            debug_notes: Vec::new(),
        }
    }
}

impl VclConfig {
    pub fn from_environment() -> Self {
        let mut config = Self::default();
        let chosen = std::env::var_os("VCL_CONFIG").filter(|path| !path.is_empty());
        let path = chosen.as_ref().map_or(Path::new(DEFAULT_FILE), Path::new);
        match read_file(path, MAX_FILE) {
            Ok(text) => config.apply_file(&path.display().to_string(), &text),
            Err(Errno::NOENT) if chosen.is_none() => {}
            Err(error) => config.warnings.push(format!(
                "cannot read {}, so VCL's defaults apply: {error}; check VCL_CONFIG",
                path.display()
            )),
        }
        for (name, value) in std::env::vars_os() {
            config.apply_variable(&name.to_string_lossy(), value);
        }
        config
    }

    fn apply_variable(&mut self, name: &str, value: OsString) {
        let text = || value.to_string_lossy().trim().to_owned();
        match name {
            _ if !is_variable(name.as_bytes()) => {}
            "VCL_CONFIG" => {}
            "VCL_DEBUG" | "LDP_DEBUG" => match text().parse::<u32>() {
                Ok(level) => self.is_verbose |= level > 0,
                Err(_) if value.is_empty() => {}
                Err(_) => self.warnings.push(format!("{name} is ignored: it takes a number")),
            },
            "VCL_APP_NAMESPACE_ID" | "VCL_VPP_SAPI_SOCKET" if value.is_empty() => {}
            "VCL_APP_NAMESPACE_ID" => self.namespace_id = text(),
            "VCL_VPP_SAPI_SOCKET" => self.app_socket = text(),
            // As in VCL, these two are on whenever they are set, whatever their value.
            "VCL_APP_USE_MQ_EVENTFD" => self.use_mq_eventfd = true,
            "LDP_TRANSPARENT_TLS" => self.transparent_tls = true,
            "LDP_TLS_CERT_FILE" => self.certificate_file = value.into(),
            "LDP_TLS_KEY_FILE" => self.key_file = value.into(),
            _ if IGNORED_VARIABLES.contains(&name) => {
                self.debug_notes.push(format!("{name} has no meaning here"));
            }
            _ => self.warnings.push(format!("{name} is no variable of VCL's, and is ignored")),
        }
    }

    /// The host that these settings name. An empty name, or VPP's `default`, selects the first
    /// host.
    pub fn host(&self) -> &str {
        let socket_name = self.app_socket.rsplit('/').next().unwrap_or_default();
        let mut names = [socket_name, &self.namespace_id].into_iter();
        names.find(|&name| !name.is_empty() && name != "default").unwrap_or_default()
    }

    /// Attaches to `chosen`, which is from `FASTSOCK_HOST`, or else to the host named here.
    pub fn attach(&self, chosen: &[u8]) -> Result<&'static Attachment, String> {
        let host = if chosen.is_empty() { self.host().as_bytes() } else { chosen };
        Attachment::connect(host).map_err(|error| match error {
            AttachError::NoSuchHost(name) if chosen.is_empty() => format!(
                "the daemon has no host {name:?}: make VCL's namespace id, or the name of its app \
                 socket, one that `fastsock show interface` lists, or set FASTSOCK_HOST"
            ),
            other => other.to_string(),
        })
    }

    /// Applies the configured FIFO sizes to a new socket. A size that is at VCL's default is left
    /// for the stack to choose.
    #[inline]
    pub fn size_buffers(&self, socket: &Handle) {
        let sizes = [(Opt::ReceiveBuffer, self.rx_fifo_size), (Opt::SendBuffer, self.tx_fifo_size)];
        for (buffer, size) in sizes.into_iter().filter(|&(_, size)| size != DEFAULT_FIFO_SIZE) {
            socket.set_capacity(buffer, size);
        }
    }
}

/// Whether an environment variable of this name is VCL's.
pub fn is_variable(name: &[u8]) -> bool {
    name.starts_with(b"VCL_") || name.starts_with(b"LDP_")
}

fn read_file(path: &Path, limit: usize) -> Result<Vec<u8>, Errno> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
    if bytes.len() > limit { Err(Errno::FBIG) } else { Ok(bytes) }
}
