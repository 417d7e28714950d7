//! The daemon's side of `fastsock show` and `clear`.

use std::collections::HashMap;

use fastsock_runtime::control::Stack;
use serde_json::{Value, json};

use crate::control::{self, Topic};

pub(super) struct Topics<'s> {
    stack: &'s Stack,
    folder: &'s str,
    /// The rows as they were when last cleared. `show` subtracts them, because the stack's own
    /// counters must only grow, for the metrics.
    baselines: HashMap<Topic, Value>,
}

impl<'s> Topics<'s> {
    pub(super) fn new(stack: &'s Stack, folder: &'s str) -> Self {
        Self { stack, folder, baselines: HashMap::new() }
    }

    pub(super) fn clear(&mut self, topic: Topic) {
        self.baselines.insert(topic, self.since_start(topic));
    }

    pub(super) fn show(&self, topic: Topic) -> Value {
        let mut answer = self.since_start(topic);
        let Some(baseline) = self.baselines.get(&topic) else { return answer };
        for (index, row) in answer.as_array_mut().into_iter().flatten().enumerate() {
            for field in counts(topic) {
                let [now, then] =
                    [&*row, &baseline[index]].map(|it| it[field].as_u64().unwrap_or(0));
                row[field] = now.saturating_sub(then).into();
            }
        }
        answer
    }

    fn since_start(&self, topic: Topic) -> Value {
        let stack = self.stack;
        match topic {
            Topic::Version => control::version(json!({
                "pid": std::process::id(),
                "folder": self.folder,
                "build": if cfg!(debug_assertions) { "debug" } else { "release" },
                "lcores": stack.cpus(),
                "hugepages": stack.uses_hugepages(),
            })),
            Topic::Interface => json!(stack.interfaces()),
            Topic::Errors => json!(stack.counters()),
            Topic::Runtime => json!(stack.runtime()),
            Topic::Apps => json!(stack.apps()),
            Topic::Neighbor => json!(stack.neighbors()),
        }
    }
}

/// The fields that can be cleared. Their topics always have the same rows, in the same order.
fn counts(topic: Topic) -> &'static [&'static str] {
    match topic {
        Topic::Interface => &["rx_packets", "rx_bytes", "tx_packets", "tx_bytes", "forwarded"],
        Topic::Errors => &["count"],
        Topic::Runtime => {
            &["elapsed_us", "busy_us", "running_us", "waiting_us", "rx_bursts", "rx_frames"]
        }
        _ => &[],
    }
}
