//! The device that smoltcp is given for one call: at most a packet in and a packet out.

use std::num::NonZeroUsize;

use smoltcp::phy::{self, ChecksumCapabilities, Device, DeviceCapabilities, Medium};

use crate::net::ip::IPV4_HEADER;
use crate::tcp::io::MAX_BURST;
use crate::tcp::segment::MIN_HEADER;

pub(super) const HEADERS: usize = IPV4_HEADER + MIN_HEADER;

pub(super) struct OneShotDevice<'i, 'o> {
    inbound: Option<&'i [u8]>,
    outbox: &'o mut [u8],
    written: usize,
}

impl<'i, 'o> OneShotDevice<'i, 'o> {
    pub(super) fn new(inbound: Option<&'i [u8]>, outbox: &'o mut [u8]) -> Self {
        Self { inbound, outbox, written: 0 }
    }

    /// The segment that smoltcp has sent.
    #[inline(always)]
    pub(super) fn emitted(self) -> Option<&'o [u8]> {
        self.outbox.get(IPV4_HEADER..self.written)
    }
}

pub(super) struct Inbound<'a>(&'a [u8]);
pub(super) struct Outbound<'a>(&'a mut [u8], &'a mut usize);

impl Device for OneShotDevice<'_, '_> {
    type RxToken<'a>
        = Inbound<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Outbound<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Inbound<'_>, Outbound<'_>)> {
        Some((Inbound(self.inbound.take()?), Outbound(self.outbox, &mut self.written)))
    }

    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<Outbound<'_>> {
        Some(Outbound(self.outbox, &mut self.written))
    }

    #[inline]
    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = HEADERS + MAX_BURST;
        capabilities.checksum = ChecksumCapabilities::ignored();
        capabilities.segmentation.tcpv4 = NonZeroUsize::new(HEADERS + MAX_BURST);
        capabilities
    }
}

impl phy::RxToken for Inbound<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Outbound<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        *self.1 = length;
        write(&mut self.0[..length])
    }
}
