//! A buffer for payloads on their way to or from one of smoltcp's rings.

const PAGE: usize = 4096;

/// The payload starts in the middle of a page. smoltcp's rings start near the beginning of one, and
/// on AMD's Zen a long `memcpy` between nearly equal page offsets can be 20 times slower.
pub(super) struct CopyBuffer {
    block: Box<[u8]>,
    start: usize,
}

impl CopyBuffer {
    pub(super) fn new(headroom: usize, payload: usize) -> Self {
        let block: Box<[u8]> = vec![0; PAGE + headroom + payload].into();
        let start = (PAGE / 2).wrapping_sub(block.as_ptr().addr() + headroom) % PAGE;
        Self { block, start }
    }

    /// The headroom, followed by room for at least the payload.
    #[inline]
    pub(super) fn bytes(&mut self) -> &mut [u8] {
        &mut self.block[self.start..]
    }
}
