//! What an application may do, written down for a later daemon. By then the program may have
//! dropped the rights that it attached with.
//!
//! A pass is a sealed memfd, and only the daemon's own user can make one that the daemon owns.

use std::os::fd::OwnedFd;

use fastsock_session::Errno;
use fastsock_session::control::Name;
use rustix::fs::{MemfdFlags, SealFlags};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// Tells a pass from any other sealed file that this user has handed out.
const HEADING: [u8; 16] = *b"fastsock pass 1\n";
const SEALS: SealFlags = SealFlags::WRITE.union(SealFlags::SHRINK).union(SealFlags::GROW);

#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Rights {
    pub lineage: u64,
    /// One more than the gid that let it in, or 0 if it needed none.
    pub group: u64,
    pub uid: u32,
    /// Ports below this are not for it.
    pub first_port: u32,
    pub host: Name,
}

impl Rights {
    pub fn to_pass(self) -> Result<OwnedFd, Errno> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let pass = rustix::fs::memfd_create("pass", flags)?;
        rustix::io::write(&pass, &[&HEADING, self.as_bytes()].concat())?;
        rustix::fs::fcntl_add_seals(&pass, SEALS).map(|()| pass)
    }

    pub fn from_pass(pass: &OwnedFd) -> Result<Self, Errno> {
        // The seals first: on a file of another kind, the other calls could block.
        let is_ours = rustix::fs::fcntl_get_seals(pass).is_ok_and(|seals| seals.contains(SEALS))
            && rustix::fs::fstat(pass)?.st_uid == rustix::process::geteuid().as_raw();
        let (mut heading, mut rights) = ([0; HEADING.len()], Self::new_zeroed());
        let is_whole = is_ours
            && rustix::io::pread(pass, &mut heading, 0)? == HEADING.len()
            && rustix::io::pread(pass, rights.as_mut_bytes(), HEADING.len() as u64)?
                == size_of::<Self>();
        (is_whole && heading == HEADING).then_some(rights).ok_or(Errno::ACCESS)
    }
}
