//! The state of a port's link, and the monitor that watches a virtual device's link.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use dpdk_sys as sys;

use crate::drivers::Quirks;
use crate::interrupt_thread::Periodic;
use crate::status::Status;
use crate::tap_queue::TapQueue;
use crate::{DeviceSpec, disconnect};

pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A handle for reading a port's link state. It must not outlive the port.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Link {
    port: u16,
    /// The kernel's interface index, if the state must come from the kernel instead of the driver.
    kernel_index: Option<u32>,
    tap: Option<TapQueue>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Up,
    Down,
    Deleted,
}

impl Link {
    pub(crate) fn new(
        port: u16,
        quirks: Quirks,
        kernel_index: u32,
        device: Option<&DeviceSpec>,
    ) -> Self {
        let tap_name = device.filter(|it| it.is("net_tap")).and_then(|it| it.argument("iface"));
        Self {
            port,
            kernel_index: quirks.link_always_up.then_some(kernel_index),
            tap: tap_name.and_then(TapQueue::find),
        }
    }

    pub(crate) fn state(self) -> State {
        if let Some(tap) = self.tap {
            return tap
                .is_up()
                .map_or(State::Deleted, |is_up| if is_up { State::Up } else { State::Down });
        }
        // SAFETY: the port is open, and any index may be asked about.
        let answer = unsafe {
            match self.kernel_index {
                Some(index) => sys::fs_kernel_link(index),
                None => sys::fs_port_link_up(self.port).into(),
            }
        };
        match answer {
            1 => State::Up,
            error if error == -libc::ENODEV => State::Deleted,
            _ => State::Down,
        }
    }
}

/// Logs each loss and return of a link. Nothing is logged about one that has never been up.
pub(crate) struct LinkLog(Option<State>);

impl LinkLog {
    pub(crate) fn new(status: &Status) -> Self {
        Self(status.is_up().then_some(State::Up))
    }

    pub(crate) fn note(&mut self, name: &str, state: State) {
        match state {
            _ if self.0 == Some(state) => {}
            State::Deleted => tracing::warn!(
                "the kernel's interface under {name} is gone: once it is back, restart fastsock"
            ),
            _ if self.0.is_none() => {}
            State::Down => tracing::warn!("the link of {name} is down"),
            State::Up => tracing::warn!("the link of {name} is up again"),
        }
        if self.0.is_some() || state != State::Down {
            self.0 = Some(state);
        }
    }
}

/// Reads and logs a virtual device's link. It also reconnects a memif client, which the driver does
/// not do. `disconnects` is the value of [`disconnect::count`] before the port started.
pub(crate) fn monitor(status: Arc<Status>, device: DeviceSpec, disconnects: u64) -> Periodic {
    // With zero copy, the driver would lose a ring of buffers at each reconnection.
    let reconnects = device.is("net_memif")
        && device.argument("role") != Some("server")
        && device.argument("zero-copy") != Some("yes");
    let mut client =
        reconnects.then_some(MemifClient { port: status.port.id, connected_at: Some(disconnects) });
    let mut log = LinkLog::new(&status);
    Periodic::start(POLL_INTERVAL, move || {
        let state = status.read_link();
        log.note(device.name(), state);
        if let Some(client) = client.as_mut().filter(|_| state == State::Down) {
            let _driver = status.lock_driver();
            client.reconnect();
        }
        true
    })
}

struct MemifClient {
    port: u16,
    /// The value of [`disconnect::count`] when the client last connected to the server's socket.
    connected_at: Option<u64>,
}

impl MemifClient {
    /// Restarts the port. Call this only on the interrupt thread, while the link is down.
    fn reconnect(&mut self) {
        // A handshake is under way, and a slow server must be left to finish it.
        if self.connected_at == Some(disconnect::count()) {
            return;
        }
        // SAFETY: the port is open. Its queues' guards keep them out of the driver until the link
        // is up, which only this thread can bring about.
        let result = unsafe {
            sys::rte_eth_dev_stop(self.port);
            sys::rte_eth_dev_start(self.port)
        };
        self.connected_at = (result == 0).then(disconnect::count);
    }
}
