//! The options that filter `fastsock show session`.

use clap::Args;
use fastsock_runtime::control::{SessionFilter, TCP_STATES};

#[derive(Args)]
pub(super) struct WhichSessions {
    /// Only sockets with one of these local or remote ports, such as 80,443
    #[arg(long, value_delimiter = ',', value_parser = port)]
    port: Vec<u16>,
    /// Only sockets in one of these states, such as listen,close-wait
    #[arg(long, value_delimiter = ',', value_parser = state)]
    state: Vec<u32>,
    /// Only the sockets of this program, as `show apps` names it. It may be repeated
    #[arg(long, value_name = "NAME")]
    program: Vec<String>,
}

impl WhichSessions {
    pub(super) fn filter(&self, host: Option<String>) -> SessionFilter {
        SessionFilter {
            host,
            ports: self.port.iter().copied().collect(),
            states: self.state.iter().copied().collect(),
            programs: self.program.iter().cloned().collect(),
        }
    }
}

fn port(text: &str) -> Result<u16, &'static str> {
    text.parse().ok().filter(|port| *port > 0).ok_or("give a TCP or UDP port from 1 to 65535")
}

/// Also accepts the spellings of ss(8) and netstat(8).
fn state(text: &str) -> Result<u32, String> {
    let plain = |name: &str| name.replace(['-', '_'], "").to_lowercase();
    let given = plain(text);
    let wanted = match given.as_str() {
        "listening" => "listen",
        "estab" => "established",
        "synrecv" => "synreceived",
        "unconn" | "close" => "closed",
        other => other,
    };
    let found = TCP_STATES.iter().find(|(_, name)| plain(name) == wanted);
    found.map(|(state, _)| *state as u32).ok_or_else(|| {
        format!("the states are {}", TCP_STATES.map(|(_, name)| name.to_lowercase()).join(", "))
    })
}
