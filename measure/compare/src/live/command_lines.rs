//! A workload's command lines.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastsock_report::quoting::quoted;

use super::running_stand::RunningStand;
use crate::live::stand::Stand;
use crate::workload::{Load, Workload};

const GENERATOR_CONFIG: &str = "generator.toml";
const HTTP_PORT: u16 = 8080;
const PAGE_BYTES: usize = 600;
/// Fits an MTU of 1500 under IPv6 too.
const DATAGRAM_BYTES: usize = 1400;
/// How long a client may outlast its run, and how long the user's own may take.
const GRACE: Duration = Duration::from_secs(60);
const LONGEST_COMMAND: Duration = Duration::from_secs(3600);

/// The command lines of one run, without the stand's prefixes.
pub(super) struct CommandLines {
    pub server: Option<String>,
    pub client: String,
    pub limit: Duration,
}

impl Workload {
    pub(super) fn command_lines(&self, running: &RunningStand) -> Result<CommandLines> {
        let seconds = self.seconds;
        let limit = Duration::from_secs(seconds.into()) + GRACE;
        let (server, client) = match &self.load {
            Load::Bulk => self.iperf3(running, "")?,
            Load::Udp => {
                self.iperf3(running, &format!("--udp --bitrate 0 --length {DATAGRAM_BYTES}"))?
            }
            Load::Requests => self.http(running, "")?,
            Load::Connections => self.http(running, "-H 'Connection: close'")?,
            Load::RoundTrip => {
                let to = format!("--tcp -i {}", running.address()?);
                let client = format!("sockperf ping-pong {to} -m 64 --full-rtt -t {seconds}");
                (format!("sockperf server {to}"), client)
            }
            Load::Forwarding => {
                return Ok(CommandLines { server: None, client: self.generator(running)?, limit });
            }
            Load::Command { command, server, .. } => {
                // A shell of its own keeps every part of a pipeline behind the stand's prefix.
                let wrapped = |line: &String| format!("sh -c {}", quoted(line));
                let (server, client) = (server.as_ref().map(wrapped), wrapped(command));
                return Ok(CommandLines { server, client, limit: LONGEST_COMMAND });
            }
        };
        Ok(CommandLines { server: Some(server), client, limit })
    }

    fn iperf3(&self, running: &RunningStand, options: &str) -> Result<(String, String)> {
        let (address, seconds) = (running.address()?, self.seconds);
        let interval = (f64::from(seconds) / 10.0).clamp(0.1, 1.0);
        // A sender's intervals tell what it has queued, and only the receiver's what has arrived.
        let common = format!("-i {interval} --json");
        let client =
            format!("iperf3 -c {address} -t {seconds} {common} --get-server-output {options}");
        Ok((format!("iperf3 -s -B {address} {common}"), client))
    }

    fn http(&self, running: &RunningStand, options: &str) -> Result<(String, String)> {
        let (address, page) =
            (SocketAddr::new(running.address()?, HTTP_PORT), "x".repeat(PAGE_BYTES));
        let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let scratch: String = scratch.map(|it| format!("{it}_temp_path scratch;")).concat();
        // nginx runs as one process, under the current user, and writes only in the work folder.
        let config = format!(
            "daemon off; master_process off; user root; pid nginx.pid; error_log stderr;
             events {{ worker_connections 4096; }}
             http {{ access_log off; keepalive_requests 1000000000; {scratch}
                     server {{ listen {address} backlog=4096; return 200 {page}; }} }}"
        );
        std::fs::write(running.work().join("nginx.conf"), config)?;
        // Debian has nginx where only root's PATH looks.
        let nginx = "\"$(command -v nginx || echo /usr/sbin/nginx)\"";
        let client =
            format!("wrk -t1 -c100 -d{} --latency {options} http://{address}/", self.seconds);
        Ok((format!("{nginx} -e stderr -p \"$WORK\" -c nginx.conf"), client))
    }

    /// The command line of `fastsock gen`. It runs a config's router itself, but for a scripted
    /// stand it needs a config for its ports.
    fn generator(&self, running: &RunningStand) -> Result<String> {
        let config = match &running.live_side.stand {
            Stand::Daemon(config) => config.as_ref().map(|config| config.path.clone()),
            Stand::Scripted(..) | Stand::Bare => {
                let path = running.work().join(GENERATOR_CONFIG);
                ensure!(
                    path.exists(),
                    "for forwarding, the stand's setup must write $WORK/{GENERATOR_CONFIG}"
                );
                Some(path)
            }
        };
        let own = || running.driver.own_build.join("fastsock");
        let program = running.live_side.program(running.driver).unwrap_or_else(|_| own());
        let word = |path: &Path| quoted(&path.to_string_lossy());
        let config = config.as_deref().map(word).unwrap_or_default();
        Ok(format!(
            "{} gen {config} --duration {}s --warm-up 200ms --wait 200ms --json",
            word(&program),
            self.seconds
        ))
    }
}
