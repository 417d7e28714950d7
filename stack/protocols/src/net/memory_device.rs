//! A wire that keeps its frames in memory: loopback, and frames that wait for a neighbour.

use crate::boundary::device::{Device, Frame, TransmitOffload, Verified};

/// How many frames senders that can wait may queue, and how many the others may.
const ROOM: usize = 128;
const LIMIT: usize = 1024;

#[derive(Default)]
pub struct MemoryDevice {
    pub frames: Vec<QueuedFrame>,
    pub overflows: usize,
    spare: Vec<QueuedFrame>,
}

/// The buffer keeps its greatest length, so that reusing it clears nothing.
#[derive(Default)]
pub struct QueuedFrame {
    buffer: Vec<u8>,
    length: usize,
}

impl MemoryDevice {
    pub fn recycle(&mut self, frames: &mut Vec<QueuedFrame>) {
        self.spare.append(frames);
        self.spare.truncate(ROOM);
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
        ROOM.saturating_sub(self.frames.len())
    }

    fn send(&mut self, _port: u16, frame: QueuedFrame) {
        if self.frames.len() < LIMIT {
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

    /// Only loopback offers offloads, and its checksums are never looked at.
    fn request(&mut self, _offload: TransmitOffload) {}
}
