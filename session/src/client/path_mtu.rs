//! Failing a send that is too long for its path and may not be fragmented.
//!
//! Only the stack knows a path's MTU. A datagram that fits every port needs no question until a router
//! has reported a lower MTU for the socket. The answers to the other questions are cached.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Handle;
use crate::shared::{Command, DatagramHeader};
use crate::{DatagramInfo, Errno, Protocol};

/// Each word holds the hash of a question above the MTU that answered it.
static ANSWERS: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];
const MTU_BITS: u64 = (1 << 20) - 1;

impl Handle {
    /// The MTU of the path to the socket's peer, for `IP_MTU`.
    pub fn path_mtu(&self) -> Result<u32, Errno> {
        let peer = self.default_destination().map_err(|_| Errno::NOTCONN)?;
        let mtu = match self.protocol() {
            Protocol::Tcp => self.tcp_info()?.path_mtu,
            Protocol::Udp => self.ask_mtu(
                &DatagramInfo { rules: Default::default(), ..self.datagram_to(peer) },
                0,
            )?,
        };
        Ok(mtu.min(u16::MAX.into()))
    }

    #[inline]
    pub(super) fn check_size(&self, info: &DatagramInfo, len: usize) -> Result<(), Errno> {
        if info.rules.discovery.may_fragment() { Ok(()) } else { self.check_fits(info, len) }
    }

    /// Fails with `EMSGSIZE` unless a datagram of `len` bytes can go as one packet.
    pub(super) fn check_fits(&self, info: &DatagramInfo, len: usize) -> Result<(), Errno> {
        let (size, rules) = (info.packet_size(len), info.rules);
        let changes = self.slot().path_changes.load(Relaxed);
        let fits_every_port = || self.attachment().prefixes().all(|it| size <= it.mtu.into());
        if (changes == 0 || !rules.discovery.uses_path_mtu())
            && (rules.mtu == 0 || size <= rules.mtu.into())
            && fits_every_port()
            || self.attachment().is_dead()
        {
            return Ok(());
        }
        let path = (info.remote.ip(), info.interface, rules.mtu, rules.discovery as u8);
        let hash =
            BuildHasherDefault::<DefaultHasher>::new().hash_one((self.inode(), changes, path));
        let cached = &ANSWERS[hash as usize % ANSWERS.len()];
        // A refusal is never taken from the cache, since a reported MTU expires.
        let answer = cached.load(Relaxed);
        if (answer ^ hash) & !MTU_BITS == 0 && size as u64 <= answer & MTU_BITS {
            return Ok(());
        }
        let mtu = self.ask_mtu(info, len)?;
        cached.store(hash & !MTU_BITS | u64::from(mtu) & MTU_BITS, Relaxed);
        if size <= mtu as usize { Ok(()) } else { Err(Errno::MSGSIZE) }
    }

    /// The errno for a datagram that no IP packet can hold. As on Linux, only IPv6 queues an error too.
    #[cold]
    pub(super) fn refuse_oversized(&self, info: &DatagramInfo) -> Errno {
        if info.remote.is_ipv6() && self.queues_errors(info.remote) {
            let _ = self.ask_mtu(info, u16::MAX.into());
        }
        Errno::MSGSIZE
    }

    fn ask_mtu(&self, info: &DatagramInfo, len: usize) -> Result<u32, Errno> {
        self.exchange(Command::CheckPath, &DatagramHeader::new(info, len as u16))
    }
}
