//! One datagram from several sends, by `MSG_MORE` or `UDP_CORK`. The process keeps the bytes until the
//! datagram is complete.

use super::{CallError, Flags, Handle};
use crate::shared::Opt;
use crate::{DatagramInfo, Errno};

pub(super) struct Corked {
    info: DatagramInfo,
    bytes: Vec<u8>,
}

impl Handle {
    /// Whether a send with these flags must go through [`Self::send_corked`].
    #[inline]
    pub fn must_cork(&self, flags: Flags) -> bool {
        flags.more || self.is_corked() || self.options().is_on(Opt::DatagramCork)
    }

    /// Adds `bytes` to the datagram, and sends it unless more is to come. As on Linux, only the first
    /// send says where it goes, so `first` is not called for the others.
    pub fn send_corked(
        &self,
        bytes: &[u8],
        first: impl FnOnce() -> Result<DatagramInfo, Errno>,
        flags: Flags,
    ) -> Result<usize, CallError> {
        self.ensure_bound()?;
        let lock = self.attachment().lock_patiently(&self.slot().own.send_lock)?;
        let was_corked = self.is_corked();
        let mut corked = match self.replace_corked(None) {
            Some(corked) => corked,
            None => Box::new(Corked { info: first()?, bytes: Vec::new() }),
        };
        let earlier = corked.bytes.len();
        // An error discards the whole datagram, as on Linux.
        self.check_datagram(&corked.info, earlier + bytes.len())?;
        corked.bytes.extend_from_slice(bytes);
        if flags.more || self.options().is_on(Opt::DatagramCork) {
            self.replace_corked(Some(corked));
            return Ok(bytes.len());
        }
        drop(lock);
        let sent = self.send_datagram(&mut corked.bytes.as_slice(), &corked.info, flags);
        if was_corked
            && matches!(
                sent,
                Err(CallError::AGAIN
                    | CallError::Restart
                    | CallError::Dormant
                    | CallError::Errno(Errno::INTR))
            )
        {
            corked.bytes.truncate(earlier);
            self.replace_corked(Some(corked));
        }
        sent.map(|_| bytes.len())
    }

    /// Sends the datagram, if one was begun. Linux does not report that this has failed.
    pub(super) fn uncork(&self) {
        if let Some(corked) = self.replace_corked(None) {
            let _ =
                self.send_datagram(&mut corked.bytes.as_slice(), &corked.info, Flags::default());
        }
    }
}
