//! Starting and stopping a capture on every lcore.

use std::sync::Arc;

use fastsock_protocols::util::lines::Refusal;

use super::host_control::HostControl;
use super::stack::Stack;
use crate::dataplane::lcore::Lcore;
use crate::dataplane::sniffer::{CaptureBuffer, Captured, FrameFilter, Sniffer};

/// A packet capture, which runs until it is stopped or dropped.
pub struct Capture<'s> {
    stack: &'s Stack,
    host: usize,
    buffer: Arc<CaptureBuffer>,
    pub ports: Vec<String>,
}

impl<'s> HostControl<'s> {
    /// Copies up to `snap_len` bytes of each frame on the named port, or else on all.
    pub fn capture(
        &self,
        port: Option<&str>,
        snap_len: usize,
        new_filter: impl Fn() -> Result<FrameFilter, String>,
    ) -> Result<Capture<'s>, Refusal> {
        let (stack, host, names) = (self.stack, self.host, self.port_names());
        let chosen = match port {
            Some(name) => vec![usize::from(self.port_named(name)?)],
            None => (0..names.len()).collect(),
        };
        let buffer = Arc::new(CaptureBuffer::new(snap_len));
        let sniffer =
            |(port, &on)| Ok((on, Sniffer { buffer: buffer.clone(), port, filter: new_filter()? }));
        let for_an_lcore = |_| chosen.iter().enumerate().map(sniffer).collect();
        let mut all: Vec<Vec<_>> =
            stack.lcores.iter().map(for_an_lcore).collect::<Result<_, String>>()?;
        stack.ask_each(|| {
            let sniffers = all.pop().unwrap_or_default();
            move |lcore: &mut Lcore| {
                for (on, sniffer) in sniffers {
                    lcore.devices[host].ports[on].hooks.sniffers.push(sniffer);
                }
            }
        });
        let ports = chosen.iter().map(|&port| names[port].clone()).collect();
        Ok(Capture { stack, host, buffer, ports })
    }
}

impl Capture<'_> {
    /// Takes the oldest captured frame. Checksums that were offloaded to the port are filled in.
    pub fn take(&self) -> Option<Captured> {
        self.buffer.take()
    }

    /// The number of frames that matched the filter but did not fit in the buffer.
    pub fn missed(&self) -> u64 {
        self.buffer.missed()
    }

    /// Stops capturing. The frames already captured can still be taken.
    pub fn stop(&self) {
        let (host, buffer) = (self.host, self.buffer.clone());
        self.stack.ask_all(move |lcore| {
            for port in &mut lcore.devices[host].ports {
                port.hooks.sniffers.retain(|sniffer| !Arc::ptr_eq(&sniffer.buffer, &buffer));
            }
        });
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        self.stop();
    }
}
