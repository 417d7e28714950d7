//! Reading what wrk prints.

use crate::number_after;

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
