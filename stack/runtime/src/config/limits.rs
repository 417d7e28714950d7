//! The `[limits]` table.

use fastsock_protocols::host_config::TcpConfig;
use fastsock_protocols::limits::Limits;

use super::reader::{Checked, Field};
use super::values;

const KEYS: [&str; 7] = [
    "sessions",
    "application_memory",
    "connection_memory",
    "control_connections",
    "half_open",
    "neighbors",
    "reassemblies",
];

/// Returns the limits, and separately the limit on half-open connections, which belongs to TCP's
/// config.
pub(super) fn read(field: &Field) -> Checked<(Limits, usize)> {
    let section = field.section(&KEYS)?;
    let (mut limits, mut half_open) = (Limits::default(), TcpConfig::default().max_half_open);
    for (key, allowed, place) in [
        ("sessions", 1..=1 << 28, &mut limits.sessions),
        ("control_connections", 8..=1 << 20, &mut limits.control_connections),
        ("half_open", 0..=1 << 24, &mut half_open),
        ("neighbors", 4..=1 << 20, &mut limits.neighbors),
        ("reassemblies", 1..=1 << 16, &mut limits.reassemblies),
    ] {
        *place = section.optional(key, |it| values::count(it, allowed.clone()))?.unwrap_or(*place);
    }
    let memory = section.optional("application_memory", values::application_memory)?;
    limits.application_memory = memory.unwrap_or(limits.application_memory);
    let memory = section.optional("connection_memory", values::connection_memory)?;
    limits.connection_memory = memory.unwrap_or(limits.connection_memory);
    Ok((limits, half_open))
}
