//! The calls by which the control plane pings from a host.

use std::net::IpAddr;
use std::sync::Arc;

use super::Host;
use crate::boundary::device::Device;
use crate::net::Io;
use crate::net::ping::{Echo, Ping, SendError};
use crate::util::time::Instant;

impl Host {
    /// The source address that the requests would have now.
    pub fn echo_source(&self, echo: &Echo) -> Result<IpAddr, SendError> {
        self.net.echo_path(echo).map(|path| path.source)
    }

    /// Collects the answers to `ping` from now on. Every lcore's copy of the host must do so.
    pub fn add_ping(&mut self, ping: Arc<Ping>) {
        self.net.pings.push(ping);
    }

    pub fn remove_ping(&mut self, ping: &Arc<Ping>) {
        self.net.pings.retain(|other| !Arc::ptr_eq(other, ping));
    }

    pub fn send_echo(
        &mut self,
        now: Instant,
        ping: &Ping,
        sequence: u16,
        device: &mut impl Device,
    ) -> Result<(), SendError> {
        Io { now, net: &mut self.net, device }.send_echo(ping, sequence)
    }
}
