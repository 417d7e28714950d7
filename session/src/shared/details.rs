//! The parts of a session's state that few sessions use. They lie apart from the slots, so that an
//! ordinary connection touches none of their memory.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A value in shared memory. It is not atomic as a whole.
#[repr(transparent)]
pub struct ValueCell<const WORDS: usize>([AtomicU64; WORDS]);

impl<const WORDS: usize> ValueCell<WORDS> {
    pub fn load<T: FromBytes + IntoBytes>(&self) -> T {
        const { assert!(size_of::<T>() <= WORDS * 8) };
        let mut value = T::new_zeroed();
        for (bytes, word) in value.as_mut_bytes().chunks_mut(8).zip(&self.0) {
            bytes.copy_from_slice(&word.load(Relaxed).to_ne_bytes()[..bytes.len()]);
        }
        value
    }

    pub fn store<T: IntoBytes + Immutable>(&self, value: &T) {
        const { assert!(size_of::<T>() <= WORDS * 8) };
        for (bytes, word) in value.as_bytes().chunks(8).zip(&self.0) {
            let mut padded = [0; 8];
            padded[..bytes.len()].copy_from_slice(bytes);
            word.store(u64::from_ne_bytes(padded), Relaxed);
        }
    }
}

pub type Exchange = ValueCell<48>;

#[repr(C)]
pub struct Details {
    /// A command's argument, which the application writes, and then the stack's answer.
    pub exchange: Exchange,
    /// The send queue's positions at which the latest `MSG_EOR` writes ended. The application
    /// overwrites the oldest. One that the stack has passed has no effect.
    pub record_ends: [AtomicU32; 32],
}
