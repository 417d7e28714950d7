//! Starting and stopping a capture on every lcore.

use std::sync::Arc;

use fastsock_protocols::util::lines::Refusal;

use super::host_control::HostControl;
use super::stack::Stack;
use crate::dataplane::lcore::Lcore;
use crate::dataplane::sniffer::{Captured, FrameFilter, Sniffer, Tray};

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
        let tray = Arc::new(Tray::new(longest));
        let sniffer =
            |(port, &on)| Ok((on, Sniffer { tray: tray.clone(), port, filter: new_filter()? }));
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
        Ok(Capture { stack, host, tray, ports })
    }
}

impl Capture<'_> {
    /// The oldest frame that waits. Checksums that were left to the port are filled in.
    pub fn take(&self) -> Option<Captured> {
        self.tray.take()
    }

    /// How many frames were wanted and did not fit.
    pub fn missed(&self) -> u64 {
        self.tray.missed()
    }

    /// What waits can still be taken.
    pub fn stop(&self) {
        let (host, tray) = (self.host, self.tray.clone());
        self.stack.ask_all(move |lcore| {
            for port in &mut lcore.devices[host].ports {
                port.hooks.sniffers.retain(|sniffer| !Arc::ptr_eq(&sniffer.tray, &tray));
            }
        });
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        self.stop();
    }
}
