//! Copying a host's frames for a reader on another thread. An lcore never waits for that reader:
//! what does not fit is counted and left out.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::SystemTime;

use crossbeam::queue::ArrayQueue;
use fastsock_dpdk::Mbuf;

use super::turn::Lcore;
use super::{HostControl, Stack};
use crate::lines::Refusal;
use crate::net::unfinished::finish_checksums;

const MOST_FRAMES: usize = 1 << 16;
const MOST_BYTES: usize = 32 << 20;

/// Says whether a frame, as it is on the wire, is wanted.
pub type FrameFilter = Box<dyn Fn(&[u8]) -> bool + Send>;

pub struct Captured {
    pub time: SystemTime,
    /// Its place in [`Capture::ports`].
    pub port: usize,
    pub is_outbound: bool,
    /// Of the whole frame, of which `bytes` may be only the start.
    pub length: usize,
    pub bytes: Vec<u8>,
    awaits_checksum: bool,
}

/// What the lcores have copied and the reader has not taken yet.
struct Tray {
    frames: ArrayQueue<Captured>,
    bytes: AtomicUsize,
    missed: AtomicU64,
    longest: usize,
}

/// One capture's ear on one lcore's share of a port.
pub struct Sniffer {
    tray: Arc<Tray>,
    port: usize,
    filter: FrameFilter,
}

impl Sniffer {
    pub(super) fn see(&self, frames: &[Mbuf], is_outbound: bool) {
        let (tray, time) = (&*self.tray, SystemTime::now());
        for frame in frames {
            let whole = joined(frame);
            if !(self.filter)(&whole) {
                continue;
            }
            if tray.frames.is_full() || tray.bytes.load(Relaxed) >= MOST_BYTES {
                tray.missed.fetch_add(1, Relaxed);
                continue;
            }
            let (length, bytes) = (whole.len(), whole[..whole.len().min(tray.longest)].to_vec());
            let awaits_checksum = is_outbound && frame.awaits_checksum();
            tray.bytes.fetch_add(bytes.len(), Relaxed);
            let copy =
                Captured { time, port: self.port, is_outbound, length, bytes, awaits_checksum };
            if let Err(refused) = tray.frames.push(copy) {
                tray.bytes.fetch_sub(refused.bytes.len(), Relaxed);
                tray.missed.fetch_add(1, Relaxed);
            }
        }
    }
}

fn joined(frame: &Mbuf) -> Cow<'_, [u8]> {
    let mut whole = Cow::from(frame.head());
    frame.tail().for_each(|part| whole.to_mut().extend_from_slice(part));
    whole
}

/// It runs until it is stopped or dropped.
pub struct Capture<'s> {
    stack: &'s Stack,
    host: usize,
    tray: Arc<Tray>,
    pub ports: Vec<String>,
}

impl<'s> HostControl<'s> {
    /// Copies up to `longest` bytes of each frame on the named port, or else on all.
    pub fn capture(
        &self,
        port: Option<&str>,
        longest: usize,
        new_filter: impl Fn() -> Result<FrameFilter, String>,
    ) -> Result<Capture<'s>, Refusal> {
        let (stack, host, names) = (self.stack, self.host, self.port_names());
        let chosen = match port {
            Some(name) => vec![usize::from(self.port_named(name)?)],
            None => (0..names.len()).collect(),
        };
        let (frames, bytes, missed) = (ArrayQueue::new(MOST_FRAMES), 0.into(), 0.into());
        let tray = Arc::new(Tray { frames, bytes, missed, longest });
        let sniffer =
            |(port, &on)| Ok((on, Sniffer { tray: tray.clone(), port, filter: new_filter()? }));
        let for_an_lcore = |_| chosen.iter().enumerate().map(sniffer).collect();
        let mut all: Vec<Vec<_>> =
            stack.lcores.iter().map(for_an_lcore).collect::<Result<_, String>>()?;
        stack.ask_each(|| {
            let sniffers = all.pop().unwrap_or_default();
            move |lcore: &mut Lcore| {
                for (on, sniffer) in sniffers {
                    lcore.wires[host].ports[on].edge.sniffers.push(sniffer);
                }
            }
        });
        let ports = chosen.iter().map(|&port| names[port].clone()).collect();
        Ok(Capture { stack, host, tray, ports })
    }
}

impl Capture<'_> {
    /// The oldest frame that waits. Checksums that were left to the port are filled in.
    pub fn take(&self) -> Option<Captured> {
        let mut frame = self.tray.frames.pop()?;
        self.tray.bytes.fetch_sub(frame.bytes.len(), Relaxed);
        if frame.awaits_checksum && frame.bytes.len() == frame.length {
            finish_checksums(&mut frame.bytes);
        }
        Some(frame)
    }

    /// How many frames were wanted and did not fit.
    pub fn missed(&self) -> u64 {
        self.tray.missed.load(Relaxed)
    }

    /// What waits can still be taken.
    pub fn stop(&self) {
        let (host, tray) = (self.host, self.tray.clone());
        self.stack.ask_all(move |lcore| {
            for port in &mut lcore.wires[host].ports {
                port.edge.sniffers.retain(|sniffer| !Arc::ptr_eq(&sniffer.tray, &tray));
            }
        });
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        self.stop();
    }
}
