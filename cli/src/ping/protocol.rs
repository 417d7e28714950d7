//! What `fastsock ping` and the daemon say to each other. After the reply to a [`PingRequest`], the
//! daemon sends each [`Event`] as a line of JSON, until [`Event::Done`] or until the client leaves.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// With the limit on pings at once, this bounds the work that they give the lcores.
pub(crate) const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
/// This bounds the number of requests that await an answer.
pub(crate) const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PingRequest {
    pub host: Option<String>,
    pub destination: IpAddr,
    pub source: Option<IpAddr>,
    pub port: Option<String>,
    pub count: Option<u64>,
    pub interval: Duration,
    pub timeout: Duration,
    pub deadline: Option<Duration>,
    pub size: u16,
    pub ttl: u8,
    pub dont_fragment: bool,
}

/// The reply to a [`PingRequest`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Started {
    pub host: String,
    pub source: IpAddr,
}

/// The names are those of `--json`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Event {
    /// The daemon is about to send a request.
    Request,
    Reply {
        seq: u16,
        from: IpAddr,
        bytes: usize,
        ttl: u8,
        time_ms: f64,
        duplicate: bool,
        corrupt: bool,
    },
    /// `from` is `None` if the request could not be sent.
    Error {
        seq: u16,
        from: Option<IpAddr>,
        error: String,
    },
    Timeout {
        seq: u16,
    },
    Done,
}
