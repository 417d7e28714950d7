//! A run of iperf3, without its first second.

use fastsock_tests::{Ends, Process};
use serde_json::Value;

pub(crate) struct Running {
    _server: Process,
    client: Process,
}

pub(crate) struct Report(Value);

pub(crate) fn start(ends: &Ends, seconds: u64, options: &str) -> Running {
    let [only] = start_together([ends], seconds, options);
    only
}

/// No client starts until every server listens, since a flow with a head start keeps it for long.
pub(crate) fn start_together<const N: usize>(
    all: [&Ends; N],
    seconds: u64,
    options: &str,
) -> [Running; N] {
    all.map(|ends| (ends, ends.server.serve("iperf3 --server", 5201))).map(|(ends, server)| {
        let line = format!("iperf3 -c {} --time {seconds} --omit 1 --json {options}", ends.address);
        Running { _server: server, client: ends.client.start(&line).slow() }
    })
}

impl Running {
    pub(crate) fn finish(self) -> Report {
        Report(serde_json::from_str(&self.client.finish()).expect("iperf3 prints JSON"))
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().expect("iperf3's report has a number here")
}

impl Report {
    /// The rate in Mbit/s, as the receiver saw it.
    pub(crate) fn mbits(&self) -> f64 {
        number(&self.0["end"]["sum_received"]["bits_per_second"]) / 1e6
    }

    /// Retransmitted bytes in percent of those received, taking every retransmission for a full
    /// segment.
    pub(crate) fn resent_percent(&self) -> f64 {
        let resent = number(&self.0["end"]["sum_sent"]["retransmits"])
            * number(&self.0["start"]["tcp_mss_default"]);
        100.0 * resent / number(&self.0["end"]["sum_received"]["bytes"])
    }

    /// The mean round trip over the run, as the sender measured it.
    pub(crate) fn round_trip_ms(&self) -> f64 {
        number(&self.0["end"]["streams"][0]["sender"]["mean_rtt"]) / 1e3
    }

    /// Jain's index: 1 if all streams got the same, and 1/n if one of n got all.
    pub(crate) fn fairness(&self) -> f64 {
        let streams = self.0["end"]["streams"].as_array().expect("iperf3 lists its streams");
        let bytes = || streams.iter().map(|stream| number(&stream["receiver"]["bytes"]));
        bytes().sum::<f64>().powi(2) / bytes().map(|it| it * it).sum::<f64>() / streams.len() as f64
    }
}
