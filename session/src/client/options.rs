//! Setting a session's options: the checks that depend on its state, and telling the stack.

use std::sync::atomic::Ordering::Relaxed;

use super::Handle;
use crate::shared::{Opt, Scope, kind, request};
use crate::{Errno, Protocol};

/// The bits of a traffic class that TCP sets itself (RFC 3168 §5).
const ECN_FIELD: i32 = 3;

impl Handle {
    pub fn set_option(&self, option: Opt, value: i32) -> Result<(), Errno> {
        let (options, is_udp) = (self.options(), self.protocol() == Protocol::Udp);
        let (value, before) = (self.value_to_set(option, value)?, options.get(option));
        if option.scope() == Scope::Stack {
            self.flush_datagrams();
        }
        options.set(option, value)?;
        let mut requests = 0;
        match (option, value) {
            (Opt::Linger, 0..) => options.set(Opt::LastLinger, value)?,
            // The two forms of timestamp are one setting.
            (Opt::Timestamp, _) => options.set(Opt::TimestampNs, 0)?,
            (Opt::TimestampNs, _) => options.set(Opt::Timestamp, 0)?,
            (Opt::Timestamping, _)
                if (value & !before) as u32 & libc::SOF_TIMESTAMPING_OPT_ID != 0 =>
            {
                self.slot().own.serial.store(0, Relaxed)
            }
            (Opt::ReceiveErrors | Opt::ReceiveErrors6, 0) => self.purge_errors(),
            (Opt::DatagramCork, 0) => self.uncork(),
            // tcp(7): these send what is queued, even if the cork is set again at once. What TLS has
            // encrypted has left the session's queue.
            (Opt::Cork, 0) | (Opt::NoDelay, ..=-1 | 1..)
                if !self.send_fifo().is_empty() || self.is(kind::TLS) =>
            {
                requests = request::PUSH
            }
            _ => {}
        }
        match option.scope() {
            _ if !self.is_known_to_stack() => {}
            Scope::Stack => {
                if matches!(option, Opt::SendBuffer | Opt::ReceiveBuffer | Opt::NotSentLowWater) {
                    // These change when the socket is ready.
                    requests |= request::SIGNAL;
                }
                self.request(requests | request::OPTIONS_CHANGED);
                // The stack must apply the change before the next datagram or connection comes.
                if is_udp || !self.has_peer() {
                    self.sync_with_stack();
                }
            }
            Scope::Client if option == Opt::ReceiveLowWater => self.request(request::SIGNAL),
            Scope::Client | Scope::Hint => {}
        }
        Ok(())
    }

    /// Whether the stack has a socket whose behaviour the options change. It reads them again at every
    /// command.
    fn is_known_to_stack(&self) -> bool {
        self.is_bound() && !self.attachment().is_dead()
    }

    fn value_to_set(&self, option: Opt, value: i32) -> Result<i32, Errno> {
        let is_tcp = self.protocol() == Protocol::Tcp;
        let is_open = || self.has_peer() || self.is_listening();
        match option {
            Opt::V6Only if self.is_bound() => Err(Errno::INVAL),
            Opt::MulticastTtl | Opt::MulticastSource if is_tcp => Err(Errno::INVAL),
            Opt::MulticastHops | Opt::MulticastInterface6 if is_tcp => Err(Errno::NOPROTOOPT),
            Opt::FastOpen | Opt::FastOpenNoCookie if self.has_peer() => Err(Errno::INVAL),
            Opt::FastOpenConnect if is_open() => Err(Errno::INVAL),
            Opt::WindowClamp if value == 0 && is_open() => Err(Errno::INVAL),
            Opt::Tos if is_tcp => Ok(value & !ECN_FIELD),
            Opt::TrafficClass if is_tcp && (0..=255).contains(&value) => Ok(value & !ECN_FIELD),
            _ => Ok(value),
        }
    }
}
