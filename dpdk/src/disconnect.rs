//! Keeping a driver from unmapping a peer's memory while an lcore is using it.
//!
//! When a memif or vhost peer leaves, a thread of DPDK's marks the port as disconnected and unmaps
//! the rings, without waiting for calls that began before the mark. A hook between those two steps
//! waits for them. As in RCU, the callers pay two plain stores, and the waiter pays for the fence.
//!
//! A card's reset, which frees its rings, waits for the lcores in the same way.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering, compiler_fence};
use std::sync::{Arc, Weak};
use std::time::Duration;

use dpdk_sys as sys;
use parking_lot::Mutex;
use rustix::thread::{MembarrierCommand, membarrier};

use crate::drivers::Peer;

/// The wait that replaces membarrier(2) where that is refused. It is far longer than any CPU
/// buffers a store.
const STORE_DELAY: Duration = Duration::from_millis(10);
const POLL_INTERVAL: Duration = Duration::from_micros(100);

static CALLERS: Mutex<Vec<Weak<Sequence>>> = Mutex::new(Vec::new());
static DISCONNECTS: AtomicU64 = AtomicU64::new(0);

/// A counter that is odd during a call into a driver. It is aligned to avoid false sharing.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Sequence(AtomicU64);

/// Tracks one thread's calls into drivers, so that a disconnection can wait for them.
#[derive(Debug)]
pub(crate) struct Caller(Arc<Sequence>);

impl Caller {
    pub(crate) fn new() -> Self {
        let (sequence, mut callers) = (Arc::default(), CALLERS.lock());
        callers.retain(|caller| caller.strong_count() > 0);
        callers.push(Arc::downgrade(&sequence));
        Self(sequence)
    }

    #[inline(always)]
    pub(crate) fn call<T>(&mut self, call: impl FnOnce() -> T) -> T {
        let Sequence(sequence) = &*self.0;
        let before = sequence.load(Ordering::Relaxed);
        sequence.store(before + 1, Ordering::Relaxed);
        // Pairs with the membarrier in `await_callers`: either that sees this call, or this call
        // sees the port marked as disconnected.
        compiler_fence(Ordering::SeqCst);
        let result = call();
        sequence.store(before + 2, Ordering::Release);
        result
    }
}

/// Keeps a queue from calling memif's driver while the link is down. The driver reads its rings'
/// address before it checks that it is connected, so its own check is not enough.
#[derive(Debug)]
pub(crate) struct MemifGuard {
    port: u16,
    caller: Caller,
    /// The value of [`count`] when the link was last seen up.
    up_at: Option<u64>,
}

impl MemifGuard {
    pub(crate) fn new(port: u16) -> Self {
        Self { port, caller: Caller::new(), up_at: None }
    }

    #[inline(always)]
    pub(crate) fn burst(&mut self, burst: impl FnOnce() -> u16) -> u16 {
        self.caller.call(|| {
            let disconnects = Some(count());
            if self.up_at != disconnects {
                // SAFETY: the guard's queue keeps the port open, and memif only reads a field.
                if !unsafe { sys::fs_port_link_up(self.port) } {
                    return 0;
                }
                self.up_at = disconnects;
            }
            burst()
        })
    }
}

/// A counter that rises whenever any port may have lost its peer.
#[inline(always)]
pub(crate) fn count() -> u64 {
    DISCONNECTS.load(Ordering::Acquire)
}

/// Installs the disconnection hook for a memif or vhost port that is about to start.
pub(crate) fn hook(port: u16, driver: &str, peer: Peer) {
    // SAFETY: the port exists, and the hook may run on any thread.
    let is_hooked = unsafe {
        match peer {
            Peer::Memif => sys::fs_memif_is_hooked(),
            Peer::Vhost => sys::fs_hook_vhost(port) == 0,
            Peer::None => return,
        }
    };
    // SAFETY: it only stores the pointer.
    unsafe { sys::fs_on_disconnect(Some(on_disconnect)) };
    if !is_hooked {
        tracing::warn!(
            "a {driver} peer that leaves may crash this process: link fastsock into the program \
             itself, and not into a library that it loads"
        );
    }
}

extern "C" fn on_disconnect() {
    DISCONNECTS.fetch_add(1, Ordering::Release);
    await_callers();
}

/// Waits for the calls that are under way. Later ones see all that this thread has stored.
pub(crate) fn await_callers() {
    let fenced = membarrier(MembarrierCommand::RegisterPrivateExpedited)
        .and_then(|()| membarrier(MembarrierCommand::PrivateExpedited));
    if fenced.is_err() {
        std::thread::sleep(STORE_DELAY);
    }
    let callers: Vec<_> = CALLERS.lock().iter().filter_map(Weak::upgrade).collect();
    for caller in callers {
        let seen = caller.0.load(Ordering::Acquire);
        while seen % 2 == 1 && caller.0.load(Ordering::Acquire) == seen {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
