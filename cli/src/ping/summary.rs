//! The statistics with which a ping ends.

use std::time::Duration;

use serde_json::{Value, json};

use super::protocol::Event;

#[derive(Default)]
pub(super) struct Summary {
    transmitted: u64,
    /// The number of requests that have had a reply.
    pub received: u64,
    duplicates: u64,
    errors: u64,
    /// These four cover each request's first reply, in milliseconds.
    min: f64,
    max: f64,
    sum: f64,
    sum_of_squares: f64,
}

impl Summary {
    pub(super) fn add(&mut self, event: &Event) {
        match *event {
            Event::Request => self.transmitted += 1,
            Event::Reply { duplicate: true, .. } => self.duplicates += 1,
            Event::Reply { time_ms, .. } => {
                self.min = if self.received == 0 { time_ms } else { self.min.min(time_ms) };
                self.max = self.max.max(time_ms);
                self.sum += time_ms;
                self.sum_of_squares += time_ms * time_ms;
                self.received += 1;
            }
            Event::Error { .. } => self.errors += 1,
            Event::Timeout { .. } | Event::Done => {}
        }
    }

    pub(super) fn text(&self, elapsed: Duration) -> String {
        let Self { transmitted, received, .. } = self;
        let mut text = format!("{transmitted} packets transmitted, {received} received, ");
        for (count, name) in [(self.duplicates, "duplicates"), (self.errors, "errors")] {
            text.extend((count > 0).then(|| format!("+{count} {name}, ")));
        }
        text += &format!("{}% packet loss, time {}ms", self.loss_percent(), elapsed.as_millis());
        text.extend(self.round_trip().map(|[min, avg, max, mdev]| {
            format!("\nrtt min/avg/max/mdev = {min:.3}/{avg:.3}/{max:.3}/{mdev:.3} ms")
        }));
        text
    }

    pub(super) fn json(&self, elapsed: Duration) -> Value {
        let [min, avg, max, mdev] = [0, 1, 2, 3].map(|at| self.round_trip().map(|all| all[at]));
        json!({
            "event": "summary", "transmitted": self.transmitted, "received": self.received,
            "duplicates": self.duplicates, "errors": self.errors,
            "loss_percent": self.loss_percent(), "time_ms": elapsed.as_millis() as u64,
            "min_ms": min, "avg_ms": avg, "max_ms": max, "mdev_ms": mdev,
        })
    }

    /// It has four decimals, so that one loss in a long run does not show as none.
    fn loss_percent(&self) -> f64 {
        let lost = self.transmitted.saturating_sub(self.received);
        (1e6 * lost as f64 / self.transmitted.max(1) as f64).round() / 1e4
    }

    /// The minimum, mean, maximum and standard deviation, if there was any reply.
    fn round_trip(&self) -> Option<[f64; 4]> {
        let (count, mean) = (self.received as f64, self.sum / self.received as f64);
        let deviation = (self.sum_of_squares / count - mean * mean).max(0.0).sqrt();
        (self.received > 0).then_some([self.min, mean, self.max, deviation])
    }
}

#[test]
fn the_summary_is_worded_as_ping_words_it() {
    let from = [198, 18, 0, 2].into();
    let reply = |time_ms, duplicate| Event::Reply {
        seq: 1,
        from,
        bytes: 64,
        ttl: 64,
        time_ms,
        duplicate,
        corrupt: false,
    };
    let error = Event::Error { seq: 3, from: None, error: String::new() };
    let mut summary = Summary::default();
    (0..3).for_each(|_| summary.add(&Event::Request));
    for event in [reply(3.0, false), reply(9.0, true), reply(1.0, false), error] {
        summary.add(&event);
    }
    assert_eq!(
        summary.text(Duration::from_secs(2)),
        "3 packets transmitted, 2 received, +1 duplicates, +1 errors, 33.3333% packet loss, \
         time 2000ms\nrtt min/avg/max/mdev = 1.000/2.000/3.000/1.000 ms"
    );
}
