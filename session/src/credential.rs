//! The reattach credential: an application's rights, written down for a later daemon. By then the
//! program may have dropped the privileges that it attached with.
//!
//! A credential is a sealed memfd. It cannot be forged, because only the daemon's own user can make
//! a file that the daemon's user owns. A program that starts before any daemon writes one for itself.

use std::os::fd::OwnedFd;

use rustix::fs::{MemfdFlags, SealFlags};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::Errno;
use crate::control::Name;

/// Distinguishes a credential from any other sealed file that this user has handed out.
const MAGIC: [u8; 16] = *b"fastsock pass 1\n";
const SEALS: SealFlags = SealFlags::WRITE.union(SealFlags::SHRINK).union(SealFlags::GROW);

#[derive(Clone, Copy, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Rights {
    /// A random identifier that the application keeps from one daemon to the next.
    pub lineage: u64,
    /// One more than the gid that admitted the application, or 0 if it needed no group.
    pub group: u64,
    pub uid: u32,
    /// The lowest port that the application may bind.
    pub first_port: u32,
    pub host: Name,
}

impl Rights {
    pub fn to_credential(self) -> Result<OwnedFd, Errno> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let credential = rustix::fs::memfd_create("pass", flags)?;
        rustix::io::write(&credential, &[&MAGIC, self.as_bytes()].concat())?;
        rustix::fs::fcntl_add_seals(&credential, SEALS).map(|()| credential)
    }

    /// The rights in a credential, which user `issuer` must have written.
    pub fn from_credential(credential: &OwnedFd, issuer: u32) -> Result<Self, Errno> {
        // The seals are checked first, because on a file of another kind the other calls could
        // block.
        let is_ours = rustix::fs::fcntl_get_seals(credential)
            .is_ok_and(|seals| seals.contains(SEALS))
            && rustix::fs::fstat(credential)?.st_uid == issuer;
        let (mut magic, mut rights) = ([0; MAGIC.len()], Self::new_zeroed());
        let is_whole = is_ours
            && rustix::io::pread(credential, &mut magic, 0)? == MAGIC.len()
            && rustix::io::pread(credential, rights.as_mut_bytes(), MAGIC.len() as u64)?
                == size_of::<Self>();
        (is_whole && magic == MAGIC).then_some(rights).ok_or(Errno::ACCESS)
    }
}
