//! Packet capture: copying a host's frames for a reader on another thread. An lcore never waits for
//! the reader, so a frame that does not fit is counted and left out.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::SystemTime;

use crossbeam::queue::ArrayQueue;
use fastsock_dpdk::Mbuf;
use fastsock_protocols::net::sw_checksum::finish_checksums;

const MAX_FRAMES: usize = 1 << 16;
const MAX_BYTES: usize = 32 << 20;

/// Says whether a frame, as it is on the wire, is wanted.
pub type FrameFilter = Box<dyn Fn(&[u8]) -> bool + Send>;

pub struct Captured {
    pub time: SystemTime,
    /// The port's index in the capture's list of ports.
    pub port: usize,
    pub is_outbound: bool,
    /// The length of the whole frame, of which `bytes` may be only the start.
    pub length: usize,
    pub bytes: Vec<u8>,
    awaits_checksum: bool,
}

/// The frames that the lcores have copied and the reader has not yet taken.
pub(crate) struct CaptureBuffer {
    frames: ArrayQueue<Captured>,
    bytes: AtomicUsize,
    missed: AtomicU64,
    snap_len: usize,
}

impl CaptureBuffer {
    /// The buffer keeps up to `snap_len` bytes of each frame.
    pub(crate) fn new(snap_len: usize) -> Self {
        Self { frames: ArrayQueue::new(MAX_FRAMES), bytes: 0.into(), missed: 0.into(), snap_len }
    }

    pub(crate) fn take(&self) -> Option<Captured> {
        let mut frame = self.frames.pop()?;
        self.bytes.fetch_sub(frame.bytes.len(), Relaxed);
        if frame.awaits_checksum && frame.bytes.len() == frame.length {
            finish_checksums(&mut frame.bytes);
        }
        Some(frame)
    }

    pub(crate) fn missed(&self) -> u64 {
        self.missed.load(Relaxed)
    }
}

/// The hook of one capture on one lcore's share of a port.
pub(crate) struct Sniffer {
    pub(crate) buffer: Arc<CaptureBuffer>,
    pub(crate) port: usize,
    pub(crate) filter: FrameFilter,
}

impl Sniffer {
    pub(crate) fn capture(&self, frames: &[Mbuf], is_outbound: bool) {
        let (buffer, time) = (&*self.buffer, SystemTime::now());
        for frame in frames {
            let whole = joined(frame);
            if !(self.filter)(&whole) {
                continue;
            }
            if buffer.frames.is_full() || buffer.bytes.load(Relaxed) >= MAX_BYTES {
                buffer.missed.fetch_add(1, Relaxed);
                continue;
            }
            let (length, bytes) = (whole.len(), whole[..whole.len().min(buffer.snap_len)].to_vec());
            let awaits_checksum = is_outbound && frame.awaits_checksum();
            buffer.bytes.fetch_add(bytes.len(), Relaxed);
            let copy =
                Captured { time, port: self.port, is_outbound, length, bytes, awaits_checksum };
            if let Err(refused) = buffer.frames.push(copy) {
                buffer.bytes.fetch_sub(refused.bytes.len(), Relaxed);
                buffer.missed.fetch_add(1, Relaxed);
            }
        }
    }
}

fn joined(frame: &Mbuf) -> Cow<'_, [u8]> {
    let mut whole = Cow::from(frame.head());
    frame.tail().for_each(|part| whole.to_mut().extend_from_slice(part));
    whole
}
