//! Facts about a side and its test, which show how two sides differ.

use std::collections::BTreeMap;

use fastsock_report::machine::Machine;
use toml::{Table, Value};

/// A side's test, config, build and machine, as named values.
pub(crate) type Facts = BTreeMap<String, String>;

pub(crate) const BIT_RATE: &str = "test: bit rate";
pub(crate) const BLOCK_SIZE: &str = "test: block size";
pub(crate) const DIRECTION: &str = "test: direction";
pub(crate) const LINE_RATE: &str = "test: line rate";
pub(crate) const TOOL_VERSION: &str = "test: iperf3";
pub(crate) const MEASURED_IN: &str = "measured in";
pub(crate) const WORKLOAD: &str = "test: workload";
/// The share by which two block sizes may differ. iperf3 sizes its datagrams by the path's MSS,
/// which differs a little from stack to stack.
const BLOCK_SIZE_SLACK: f64 = 0.1;

/// Whether two values of a fact are as good as equal.
pub(crate) fn agree(name: &str, one: &str, other: &str) -> bool {
    match (name, one.parse::<f64>(), other.parse::<f64>()) {
        (BLOCK_SIZE, Ok(one), Ok(other)) => {
            (one - other).abs() <= BLOCK_SIZE_SLACK * one.max(other)
        }
        // A command may run any of the workloads.
        (WORKLOAD, ..) => one == other || one == "command" || other == "command",
        _ => one == other,
    }
}

pub(crate) fn machine_facts(machine: &Machine) -> Facts {
    // The version of the fastsock that did the measuring says nothing about the side.
    let facts = machine.facts().into_iter().filter(|(label, _)| label != "fastsock");
    facts.map(|(label, fact)| (format!("machine: {label}"), fact)).collect()
}

pub(crate) fn config_facts(config: &Table) -> Facts {
    let mut facts = Facts::new();
    flatten("config: ", config, &mut facts);
    facts
}

/// Adds a fact for each key, named like `tcp.engine`, or `port[2].mtu` for the second `[[port]]`.
fn flatten(prefix: &str, table: &Table, facts: &mut Facts) {
    for (key, value) in table {
        match value {
            Value::Table(inner) => flatten(&format!("{prefix}{key}."), inner, facts),
            Value::Array(items) if items.iter().any(Value::is_table) => {
                for (index, inner) in items.iter().filter_map(Value::as_table).enumerate() {
                    flatten(&format!("{prefix}{key}[{}].", index + 1), inner, facts);
                }
            }
            Value::String(text) => _ = facts.insert(format!("{prefix}{key}"), text.clone()),
            other => _ = facts.insert(format!("{prefix}{key}"), other.to_string()),
        }
    }
}
