//! A ping from one host: the first lcore sends its requests, and every lcore collects answers.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use fastsock_protocols::net::ping::{Answer, ECHO_HEADER, Echo, Ping, SendError};
use fastsock_protocols::util::time::Instant;

use super::host_control::HostControl;
use crate::dataplane::lcore::Lcore;

/// A running ping. The lcores stop collecting its answers when it is dropped.
pub struct Pinger<'s> {
    host: HostControl<'s>,
    echo: Echo,
    ping: Arc<Ping>,
    /// The source address when the ping began.
    pub source: IpAddr,
}

impl<'s> HostControl<'s> {
    /// Prepares to send `echo`, by the named port if there is one.
    pub fn ping(self, echo: Echo, port: Option<&str>) -> Result<Pinger<'s>, String> {
        let echo = Echo { port: port.map(|name| self.port_named(name)).transpose()?, ..echo };
        let index = self.host;
        let source = self.stack.lcores[0].ask(move |lcore| lcore.hosts[index].echo_source(&echo));
        let source = source.wait().map_err(|error| self.explain(&echo, error))?;
        let ping = Ping::new(echo, new_identifier());
        let shared = ping.clone();
        self.stack.ask_all(move |lcore| lcore.hosts[index].add_ping(shared));
        Ok(Pinger { host: self, echo, ping, source })
    }

    fn explain(&self, echo: &Echo, error: SendError) -> String {
        let (host, to) = (self.name(), echo.destination);
        match error {
            SendError::Size { most } => {
                format!(
                    "{} bytes do not fit in an IP packet: give --size {most} or less",
                    echo.size
                )
            }
            SendError::Source => format!(
                "{} is not an address of host {host} that can reach {to}: choose one from \
                 `fastsock show interface address`, or leave --source out",
                echo.source.map_or("the port's address".into(), |source| source.to_string())
            ),
            SendError::NoRoute => format!(
                "host {host} has no route to {to}: add one with `fastsock route add PREFIX via \
                 GATEWAY --host {host}`, or choose another --host"
            ),
            SendError::RouteDiscards => format!(
                "host {host}'s route to {to} discards packets: `fastsock route get {to} --host \
                 {host}` shows the route to change"
            ),
            SendError::OtherPort(port) => format!(
                "host {host}'s route to {to} leaves by {}: name that port, or none",
                self.port_names()[usize::from(port)]
            ),
            SendError::TooBig { mtu } => {
                let headers = ECHO_HEADER as u32 + if to.is_ipv4() { 20 } else { 40 };
                let most = mtu.saturating_sub(headers);
                format!("message too long, mtu={mtu}: give --size {most} or less")
            }
        }
    }
}

impl Pinger<'_> {
    /// Sends one request, and returns the time on the clock that its answers will have.
    pub fn send(&self, sequence: u16) -> Result<Instant, String> {
        let (index, ping) = (self.host.host, self.ping.clone());
        let job = move |lcore: &mut Lcore| {
            let now = lcore.now();
            let device = &mut lcore.devices[index];
            lcore.hosts[index].send_echo(now, &ping, sequence, device).map(|()| now)
        };
        let sent = self.host.stack.lcores[0].ask(job).wait();
        sent.map_err(|error| self.host.explain(&self.echo, error))
    }

    pub fn take_answer(&self) -> Option<Answer> {
        self.ping.take_answer()
    }

    pub fn host_name(&self) -> &str {
        self.host.name()
    }
}

impl Drop for Pinger<'_> {
    fn drop(&mut self) {
        let (index, ping) = (self.host.host, self.ping.clone());
        self.host.stack.ask_all(move |lcore| lcore.hosts[index].remove_ping(&ping));
    }
}

/// Identifiers are used in rotation, so that a ping gets no answer to an earlier one. They start
/// at random, since a kernel that shares the port counts its own from 1.
fn new_identifier() -> u16 {
    static NEXT: LazyLock<AtomicU16> =
        LazyLock::new(|| AtomicU16::new(RandomState::new().hash_one(()) as u16));
    NEXT.fetch_add(1, Relaxed)
}
