//! TLS settings on their way to the daemon. The program reads its own certificates and keys, and
//! sends their text in a memfd: the daemon opens no file for it.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use rustix::fs::MemfdFlags;

use crate::Errno;

/// The size limit for each text in the settings. Debian's whole list of certificate authorities is
/// a fifth of this.
pub const MAX_TEXT: usize = 1 << 20;
/// The number of different settings that one application may have in use.
pub const MAX_PROFILES: usize = 1024;
/// The limit on the total size of one application's settings, in bytes.
pub const MAX_TOTAL: usize = 64 << 20;
const MAX_FILE: usize = 1 + 4 * (size_of::<u32>() + MAX_TEXT);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Side {
    Server,
    #[default]
    Client,
    /// A client that accepts any certificate.
    TrustingClient,
}

/// Certificates and keys are PEM text. A client may leave `certificate` and `key` empty.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct TlsSettings<'a> {
    pub side: Side,
    pub certificate: &'a [u8],
    pub key: &'a [u8],
    /// The certificate authorities that a client trusts.
    pub authorities: &'a [u8],
    /// The name that a client asks for. If it is empty, the server's address is checked.
    pub server_name: &'a [u8],
}

/// Which part of the settings is unusable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Certificate,
    Key,
    /// The key does not belong to the certificate.
    Mismatch,
    Authorities,
    ServerName,
}

impl Fault {
    /// The error with which the daemon reports this fault.
    pub fn errno(self) -> Errno {
        match self {
            Self::Certificate => Errno::BADMSG,
            Self::Key => Errno::NOKEY,
            Self::Mismatch => Errno::KEYREJECTED,
            Self::Authorities => Errno::NODATA,
            Self::ServerName => Errno::INVAL,
        }
    }

    pub fn from_errno(errno: Errno) -> Option<Self> {
        [Self::Certificate, Self::Key, Self::Mismatch, Self::Authorities, Self::ServerName]
            .into_iter()
            .find(|fault| fault.errno() == errno)
    }
}

impl<'a> TlsSettings<'a> {
    pub fn to_file(self) -> Result<OwnedFd, Errno> {
        let mut bytes = vec![self.side as u8];
        for text in [self.certificate, self.key, self.authorities, self.server_name] {
            if text.len() > MAX_TEXT {
                return Err(Errno::FBIG);
            }
            bytes.extend((text.len() as u32).to_le_bytes());
            bytes.extend(text);
        }
        let mut file = File::from(rustix::fs::memfd_create("fastsock-tls", MemfdFlags::CLOEXEC)?);
        file.write_all(&bytes).map_err(|_| Errno::NOMEM)?;
        Ok(file.into())
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (&side, mut rest) = bytes.split_first()?;
        let side = *[Side::Server, Side::Client, Side::TrustingClient].get(usize::from(side))?;
        let mut text = || {
            let (len, after) = rest.split_first_chunk()?;
            let (text, after) = after.split_at_checked(u32::from_le_bytes(*len) as usize)?;
            rest = after;
            Some(text)
        };
        let (certificate, key, authorities, server_name) = (text()?, text()?, text()?, text()?);
        Some(Self { side, certificate, key, authorities, server_name })
    }
}

/// Reads a program's settings file in the daemon. It must support seals: only in-memory files do,
/// and reading those cannot block.
pub fn read_file(file: OwnedFd) -> Result<Vec<u8>, Errno> {
    rustix::fs::fcntl_get_seals(&file).map_err(|_| Errno::PROTO)?;
    let size = usize::try_from(rustix::fs::fstat(&file)?.st_size).ok();
    let mut bytes = vec![0; size.filter(|&size| size <= MAX_FILE).ok_or(Errno::FBIG)?];
    File::from(file).read_exact_at(&mut bytes, 0).map_err(|_| Errno::PROTO)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_arrive_whole_or_not_at_all() {
        let (certificate, key, server_name) = (&b"certificate"[..], &b"key"[..], &b"name"[..]);
        let side = Side::TrustingClient;
        let sent = TlsSettings { side, certificate, key, authorities: b"", server_name };
        let bytes = read_file(sent.to_file().unwrap()).unwrap();
        assert!(TlsSettings::decode(&bytes) == Some(sent));
        assert!((0..bytes.len()).all(|len| TlsSettings::decode(&bytes[..len]).is_none()));
    }

    #[test]
    fn the_daemon_reads_nothing_huge_and_nothing_that_could_block() {
        let huge = TlsSettings::default().to_file().unwrap();
        rustix::fs::ftruncate(&huge, 1 << 40).unwrap();
        assert_eq!(read_file(huge), Err(Errno::FBIG));
        assert_eq!(read_file(std::io::pipe().unwrap().0.into()), Err(Errno::PROTO));
    }
}
