//! The machine that a result was measured on.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub cpu: String,
    /// The number of CPUs that the measurement was allowed to use.
    pub cpus: usize,
    pub virtual_machine: bool,
    pub memory_mib: u64,
    pub system: String,
    pub kernel: String,
    /// fastsock's version.
    pub fastsock: String,
    /// "release" or "debug".
    pub build: String,
}

impl Machine {
    pub fn this() -> Self {
        let names = rustix::system::uname();
        let processor = |key| field("/proc/cpuinfo", key, ':');
        let memory_kib = field("/proc/meminfo", "MemTotal", ':')
            .and_then(|text| text.trim_end_matches(" kB").parse::<u64>().ok());
        Self {
            cpu: processor("model name")
                .unwrap_or_else(|| names.machine().to_string_lossy().into_owned()),
            cpus: rustix::thread::sched_getaffinity(None).map_or(0, |set| set.count() as usize),
            virtual_machine: processor("flags").is_some_and(|flags| flags.contains("hypervisor")),
            memory_mib: memory_kib.unwrap_or(0) >> 10,
            system: field("/etc/os-release", "PRETTY_NAME", '=').unwrap_or_default(),
            kernel: format!("Linux {}", names.release().to_string_lossy()),
            fastsock: env!("CARGO_PKG_VERSION").to_owned(),
            build: if cfg!(debug_assertions) { "debug" } else { "release" }.to_owned(),
        }
    }

    /// The fields as labels and values, for a report.
    pub fn facts(&self) -> Vec<(String, String)> {
        let kind = if self.virtual_machine { ", in a virtual machine" } else { "" };
        let facts = [
            ("CPU", format!("{} × {}{kind}", self.cpus, self.cpu)),
            ("Memory", format!("{} MiB", self.memory_mib)),
            ("System", format!("{}, {}", self.system, self.kernel)),
            ("fastsock", format!("{}, {} build", self.fastsock, self.build)),
        ];
        facts.map(|(label, value)| (label.to_owned(), value)).into()
    }
}

/// The value on the first line of `path` that has this key.
fn field(path: &str, key: &str, separator: char) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    let mut pairs = text.lines().filter_map(|line| line.split_once(separator));
    let (_, value) = pairs.find(|(name, _)| name.trim() == key)?;
    Some(value.trim().trim_matches('"').to_owned())
}
