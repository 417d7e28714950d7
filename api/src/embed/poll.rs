//! The program's part in an lcore's poll: its sockets and its frame filter.

use fastsock_protocols::boundary::device::Device;
use fastsock_protocols::boundary::sessions::Sessions;
use fastsock_runtime::dataplane::{DpdkDevice, EmbeddedApp, Mbuf};

use super::sessions::Table;

/// One of the stack's ports, from [`crate::Lcore::port`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    pub(super) host: usize,
    pub(super) index: u16,
}

/// What becomes of a frame that a filter has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The stack handles the frame as usual: through the ACL, and then to the forwarder or a
    /// socket.
    Pass,
    /// The frame is discarded.
    Drop,
    /// The frame is sent from that port as it now is, without a copy.
    Send(Port),
}

pub(super) type Filter<'a> = &'a mut dyn FnMut(Port, &mut [u8]) -> Verdict;

/// The program, as the lcore sees it during one poll. This type is not generic, because the whole
/// stack is compiled again for each type that implements [`EmbeddedApp`].
pub(super) struct EmbeddedPoll<'a, 'f> {
    pub table: &'a mut Table,
    pub filter: Option<Filter<'f>>,
}

impl EmbeddedApp for EmbeddedPoll<'_, '_> {
    #[inline]
    fn sessions(&mut self) -> Option<&mut impl Sessions> {
        Some(self.table)
    }

    #[inline]
    fn has_news(&self) -> bool {
        !self.table.events.is_empty()
    }

    #[inline]
    fn screen(
        &mut self,
        host: usize,
        index: u16,
        frames: &mut Vec<Mbuf>,
        devices: &mut [DpdkDevice],
    ) -> u64 {
        let Some(filter) = &mut self.filter else { return 0 };
        // The verdict on the frame that `extract_if` has just removed.
        let verdict = std::cell::Cell::new(Verdict::Pass);
        let taken = frames.extract_if(.., |frame| {
            verdict.set(filter(Port { host, index }, frame.head_mut()));
            verdict.get() != Verdict::Pass
        });
        let mut bytes = 0;
        for frame in taken {
            bytes += frame.packet_len() as u64;
            if let Verdict::Send(port) = verdict.get() {
                devices[port.host].send(port.index, frame);
            }
        }
        bytes
    }
}
