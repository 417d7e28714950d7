//! A [`Device`] that keeps its frames in memory. It serves loopback, and frames that wait for a
//! neighbour to be resolved.

use crate::boundary::device::{Device, Frame, TransmitOffload, Verified};

/// Senders that can wait stop at `SOFT_LIMIT` queued frames. Frames beyond `HARD_LIMIT` are
/// dropped.
const SOFT_LIMIT: usize = 128;
const HARD_LIMIT: usize = 1024;

#[derive(Default)]
pub(crate) struct MemoryDevice {
    pub frames: Vec<QueuedFrame>,
    pub overflows: usize,
    spare: Vec<QueuedFrame>,
}

/// A frame in memory. The buffer never shrinks, so that reusing it needs no zeroing.
#[derive(Default)]
pub(crate) struct QueuedFrame {
    buffer: Vec<u8>,
    length: usize,
}

impl MemoryDevice {
    pub(crate) fn recycle(&mut self, frames: &mut Vec<QueuedFrame>) {
        self.spare.append(frames);
        self.spare.truncate(SOFT_LIMIT);
    }
}

impl Device for MemoryDevice {
    type Frame = QueuedFrame;

    fn allocate(&mut self, _port: u16) -> Option<QueuedFrame> {
        Some(QueuedFrame { length: 0, ..self.spare.pop().unwrap_or_default() })
    }

    fn append<'f>(&mut self, frame: &'f mut QueuedFrame, wanted: usize) -> Option<&'f mut [u8]> {
        let start = frame.length;
        frame.length += wanted;
        frame.buffer.resize(frame.length.max(frame.buffer.len()), 0);
        Some(&mut frame.buffer[start..frame.length])
    }

    fn room(&mut self, _port: u16) -> usize {
        SOFT_LIMIT.saturating_sub(self.frames.len())
    }

    fn send(&mut self, _port: u16, frame: QueuedFrame) {
        if self.frames.len() < HARD_LIMIT {
            self.frames.push(frame);
        } else {
            self.overflows += 1;
        }
    }
}

impl Frame for QueuedFrame {
    fn head(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    fn head_mut(&mut self) -> &mut [u8] {
        &mut self.buffer[..self.length]
    }

    fn tail(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::empty()
    }

    fn verified(&self) -> Verified {
        Verified { ipv4_header: true, transport: true }
    }

    /// Does nothing: only loopback offers offloads, and its checksums are never verified.
    fn request(&mut self, _offload: TransmitOffload) {}
}
