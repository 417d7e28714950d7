//! One application's TLS profiles, by number. The control thread adds them and lcores read them.

use std::hash::{BuildHasher, RandomState};
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use fastsock_session::Errno;
use fastsock_session::client::lock;
use fastsock_session::tls::{self, MAX_PROFILES, MAX_TOTAL, TlsSettings};

use super::Profile;

#[derive(Default)]
pub struct Registry {
    /// The lock is never held while a profile is being built, which is slow.
    entries: Mutex<Vec<Option<Entry>>>,
    hasher: RandomState,
}

/// Every fork may send the same settings, so equal ones share an entry that counts its uses.
struct Entry {
    digest: u64,
    size: usize,
    uses: u64,
    profile: Profile,
}

impl Registry {
    /// Returns the number of the profile for the settings in `file`.
    pub fn add(&self, file: OwnedFd) -> Result<u32, Errno> {
        let bytes = tls::read_file(file)?;
        let digest = self.hasher.hash_one(&bytes);
        for (entry, number) in lock(&self.entries).iter_mut().zip(0..) {
            if let Some(entry) = entry.as_mut().filter(|entry| entry.digest == digest) {
                entry.uses += 1;
                return Ok(number);
            }
        }
        let settings = TlsSettings::decode(&bytes).ok_or(Errno::PROTO)?;
        let profile = Profile::new(&settings).map_err(tls::Fault::errno)?;
        let mut entries = lock(&self.entries);
        let number = entries.iter().position(Option::is_none).unwrap_or(entries.len());
        let total: usize = entries.iter().flatten().map(|entry| entry.size).sum();
        if number == MAX_PROFILES || total + bytes.len() > MAX_TOTAL {
            return Err(Errno::NOSPC);
        }
        if number == entries.len() {
            entries.push(None);
        }
        entries[number] = Some(Entry { digest, size: bytes.len(), uses: 1, profile });
        Ok(number as u32)
    }

    /// Drops one use of a profile. Listeners and connections that have it keep their own copy.
    pub fn remove(&self, number: u32) -> Result<(), Errno> {
        let mut entries = lock(&self.entries);
        let place = entries.get_mut(number as usize).ok_or(Errno::NOKEY)?;
        place.as_mut().ok_or(Errno::NOKEY)?.uses -= 1;
        place.take_if(|entry| entry.uses == 0);
        Ok(())
    }

    pub fn get(&self, number: u32) -> Result<Profile, Errno> {
        let entries = lock(&self.entries);
        let entry = entries.get(number as usize).and_then(Option::as_ref);
        entry.map(|entry| entry.profile.clone()).ok_or(Errno::NOKEY)
    }
}
