//! HTTP load from wrk.

use nix::sys::signal::Signal;

use crate::process::{Process, number_after};
use crate::stand::Stand;
use crate::waiting::wait_until;

/// Enough for a thousand small replies.
const WARM_UP_BYTES: u64 = 2 << 20;

/// wrk on a stand's client. It is bounded by traffic, so a busy machine tests no less.
pub struct Load(Process);

impl Load {
    /// Returns once many replies have crossed the stack.
    #[track_caller]
    pub fn start(stand: &Stand, options: &str) -> Self {
        let sent = || stand.daemon().total("interface", "tx_bytes");
        let before = sent();
        let wrk = stand.client.start(&format!("wrk -t2 -c50 -d10m --timeout 60 {options}"));
        wait_until("requests are served", || sent() > before + WARM_UP_BYTES);
        Self(wrk)
    }

    #[track_caller]
    pub fn stop(self) -> WrkReport {
        self.0.pid().signal(Signal::SIGINT);
        WrkReport::parse(&self.0.finish())
    }
}

#[derive(Debug)]
pub struct WrkReport {
    pub requests: u64,
    pub per_second: f64,
    /// Connections that could not be made.
    pub refused: u64,
    /// Requests that broke off, timed out or got an error status.
    pub failed: u64,
}

impl WrkReport {
    #[track_caller]
    pub fn assert_flawless(&self) {
        assert!(self.requests > 0 && self.refused + self.failed == 0, "{self:?}");
    }

    pub fn parse(text: &str) -> Self {
        // It prints these only if there were any.
        let count = |label| if text.contains(label) { number_after(label, text) as u64 } else { 0 };
        let summary = text.lines().find(|line| line.contains("requests in")).expect(text);
        Self {
            requests: number_after("", summary) as u64,
            per_second: number_after("Requests/sec:", text),
            refused: count("errors: connect"),
            failed: [", read", ", write", ", timeout", "3xx responses:"].map(count).iter().sum(),
        }
    }
}
