//! Taking each port's state to the FIB, and to the carrier of the port's tap.

use std::io;

use super::SharedTable;
use super::socket::Socket;
use crate::config::{HostSpec, TapSpec};

pub(super) struct Links {
    ports_down: Vec<bool>,
    taps: Vec<Tap>,
    /// It is open if there are taps.
    socket: Option<Socket>,
}

pub(super) struct Tap {
    pub port: u16,
    /// The kernel's index for the interface, which outlasts a change of its name.
    pub interface: u32,
    pub spec: TapSpec,
}

impl Links {
    pub(super) fn new(spec: &HostSpec) -> io::Result<Self> {
        let socket = spec.taps().next().map(|_| Socket::new()).transpose()?;
        let mut taps = Vec::new();
        if let Some(socket) = &socket {
            for (port, tap) in spec.taps() {
                let interface = rustix::net::netdevice::name_to_index(socket, &tap.name)?;
                taps.push(Tap { port, interface, spec: tap.clone() });
            }
        }
        Ok(Self { ports_down: vec![false; spec.ports.len()], taps, socket })
    }

    pub(super) fn taps(&self) -> &[Tap] {
        &self.taps
    }

    pub(super) fn ports_down(&self) -> &[bool] {
        &self.ports_down
    }

    pub(super) fn update(&mut self, table: &SharedTable) {
        let old = std::mem::replace(&mut self.ports_down, table.publisher.ports_down());
        for Tap { port, interface, spec: TapSpec { name, .. } } in &self.taps {
            let is_down = self.ports_down[usize::from(*port)];
            if let Some(socket) = &mut self.socket
                && is_down != old[usize::from(*port)]
                && let Err(error) = socket.set_carrier(*interface, !is_down)
            {
                tracing::warn!(
                    "the tap {name} has not followed its port's link ({error}): \
                     if it was deleted or moved, restart fastsock"
                );
            }
        }
        table.change(|routes| routes.set_ports_down(&self.ports_down));
    }
}
