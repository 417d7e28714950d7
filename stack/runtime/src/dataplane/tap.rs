//! The taps that ports share with the kernel.
//!
//! An lcore writes to a tap itself. One thread reads all the taps, and sends their frames to the
//! first lcore's mailbox, so that an idle tap costs the lcores nothing.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::JoinHandle;
use std::time::Duration;

use fastsock_dpdk::{Mbuf, Pool, Tap};
use fastsock_protocols::net::{ETHERNET_HEADER, VLAN_TAG};
use fastsock_session::doorbell;
use rustix::buffer::spare_capacity;
use rustix::event::epoll;

use super::mailboxes::{EgressPort, Mailboxes};

/// The most frames that are read from one tap before the others get their turn.
const BURST: usize = 64;
/// How long the reader waits when the mailbox is full. The kernel holds further frames meanwhile.
const MAILBOX_PAUSE: Duration = Duration::from_micros(200);
/// How many threads close the taps. The kernel waits tens of milliseconds for each, but the waits
/// can overlap.
const CLOSERS: usize = 64;
/// The epoll key that is not a tap's index.
const STOP: u64 = u64::MAX;

/// One port's tap, which all lcores and the reader share.
pub(crate) struct PortTap {
    pub name: String,
    tap: Tap,
    /// The port that the kernel's frames leave by.
    egress: EgressPort,
    longest_frame: usize,
    rx_too_long: AtomicU64,
    rx_no_buffer: AtomicU64,
    tx_refused: AtomicU64,
}

impl PortTap {
    pub(crate) fn new(name: &str, tap: Tap, egress: EgressPort, mtu: u16) -> Self {
        let longest_frame = ETHERNET_HEADER + usize::from(mtu + VLAN_TAG);
        let (name, (rx_too_long, rx_no_buffer, tx_refused)) = (name.to_owned(), Default::default());
        Self { name, tap, egress, longest_frame, rx_too_long, rx_no_buffer, tx_refused }
    }

    /// Passes a frame to the kernel.
    pub(super) fn send(&self, frame: &Mbuf) {
        if self.tap.send(frame).is_err() {
            self.tx_refused.fetch_add(1, Relaxed);
        }
    }

    /// The drop counters, under the names that a device's have.
    pub(crate) fn drops(&self) -> [(&'static str, u64); 3] {
        [
            ("rx_no_buffer", self.rx_no_buffer.load(Relaxed)),
            ("rx_device_error", self.rx_too_long.load(Relaxed)),
            ("tx_device_error", self.tx_refused.load(Relaxed)),
        ]
    }

    /// Adds the kernel's waiting frames to `frames`. It fails once the interface has been deleted.
    fn receive(&self, pool: Pool, scratch: &mut [u8], frames: &mut Vec<Mbuf>) -> io::Result<()> {
        for _ in 0..BURST {
            let length = match self.tap.receive(scratch) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                length => length?,
            };
            let copy = |buffer: &mut [u8]| {
                buffer[..length].copy_from_slice(&scratch[..length]);
                length
            };
            if length > self.longest_frame {
                self.rx_too_long.fetch_add(1, Relaxed);
            } else if pool.make(frames, 1, copy) == 0 {
                self.rx_no_buffer.fetch_add(1, Relaxed);
            }
        }
        Ok(())
    }
}

/// The thread that reads the taps. Dropping this stops it.
pub(crate) struct TapReader {
    stop: Arc<Stop>,
    thread: Option<JoinHandle<()>>,
}

struct Stop {
    is_asked: AtomicBool,
    eventfd: OwnedFd,
}

impl TapReader {
    /// `pool`'s buffers must hold the longest frame of each tap's port.
    pub(crate) fn start(
        taps: Vec<Arc<PortTap>>,
        pool: Pool,
        mailboxes: Mailboxes,
    ) -> io::Result<Self> {
        let stop = Arc::new(Stop { is_asked: false.into(), eventfd: doorbell::eventfd()? });
        let (poller, key) =
            (epoll::create(epoll::CreateFlags::CLOEXEC)?, epoll::EventData::new_u64);
        epoll::add(&poller, &stop.eventfd, key(STOP), epoll::EventFlags::IN)?;
        for (index, port) in (0..).zip(&taps) {
            epoll::add(&poller, &port.tap, key(index), epoll::EventFlags::IN)?;
        }
        let shared = stop.clone();
        let run = move || {
            read_until(&shared.is_asked, &poller, &taps, pool, &mailboxes);
            close(taps);
        };
        Ok(Self { stop, thread: Some(std::thread::Builder::new().name("taps".into()).spawn(run)?) })
    }
}

impl Drop for TapReader {
    fn drop(&mut self) {
        self.stop.is_asked.store(true, Relaxed);
        doorbell::signal(&self.stop.eventfd);
        self.thread.take().map(JoinHandle::join);
    }
}

fn read_until(
    is_stopping: &AtomicBool,
    poller: &OwnedFd,
    taps: &[Arc<PortTap>],
    pool: Pool,
    mailboxes: &Mailboxes,
) {
    let (mut events, mut frames) = (Vec::with_capacity(BURST), Vec::new());
    let mut scratch = vec![0; usize::from(u16::MAX)];
    while !is_stopping.load(Relaxed) {
        _ = epoll::wait(poller, spare_capacity(&mut events), None);
        for port in events.drain(..).filter_map(|event| taps.get(event.data.u64() as usize)) {
            if let Err(error) = port.receive(pool, &mut scratch, &mut frames) {
                tracing::warn!(
                    "the tap {} is gone ({error}): restart fastsock to have it back",
                    port.name
                );
                _ = epoll::delete(poller, &port.tap);
            }
            while !frames.is_empty() && !is_stopping.load(Relaxed) {
                if mailboxes[0].send_frames(port.egress, &mut frames) == 0 {
                    std::thread::sleep(MAILBOX_PAUSE);
                }
            }
        }
    }
}

fn close(mut taps: Vec<Arc<PortTap>>) {
    let share = taps.len().div_ceil(CLOSERS);
    std::thread::scope(|threads| {
        while !taps.is_empty() {
            let some = taps.split_off(taps.len().saturating_sub(share));
            // If there is no thread to be had, this one drops the closure and so closes them.
            _ = std::thread::Builder::new().spawn_scoped(threads, move || drop(some));
        }
    });
}
