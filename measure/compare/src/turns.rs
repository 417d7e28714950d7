//! Whether two live sides take turns in slices or in whole runs.

use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::live::stand::Stand;
use crate::slices::SLICE;
use crate::workload::Load;

/// The drivers whose traffic stays in the processes that share their memory.
const IN_MEMORY: [&str; 5] = ["net_memif", "net_vhost", "net_virtio_user", "net_ring", "net_null"];
/// The drivers' arguments that name a socket.
const SOCKET_ARGUMENTS: [&str; 3] = ["socket=", "iface=", "path="];
const IMPAIRMENTS: [&str; 3] = ["rate", "delay", "loss"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "kind")]
pub enum Turns {
    Slices { milliseconds: u64 },
    WholeRuns { reason: String },
}

impl Turns {
    /// `wanted` is the user's own choice of slices or none.
    pub(crate) fn choose(stands: [&Stand; 2], load: &Load, wanted: Option<bool>) -> Self {
        let obstacle = match wanted {
            Some(true) => None,
            Some(false) => Some("--no-slices was given".to_owned()),
            None => obstacle(stands, load),
        };
        let slices = Self::Slices { milliseconds: SLICE.as_millis() as u64 };
        obstacle.map_or(slices, |reason| Self::WholeRuns { reason })
    }

    pub(crate) fn sentence(&self) -> String {
        match self {
            Self::Slices { milliseconds } => {
                format!("The sides took turns in slices of {milliseconds} ms.")
            }
            Self::WholeRuns { reason } => {
                format!("The sides took turns in whole runs, because {reason}.")
            }
        }
    }
}

fn obstacle(stands: [&Stand; 2], load: &Load) -> Option<String> {
    let [old, new] = stands.map(claims);
    let shared = old.into_iter().find(|claim| new.contains(claim));
    let own = "--command may keep its own pace or hold a port: if it does neither, give --slices";
    (stands.into_iter().find_map(obstacle_in))
        .or(shared.map(|claim| format!("both need {claim}")))
        .or(matches!(load, Load::Command { .. }).then(|| own.to_owned()))
}

fn obstacle_in(stand: &Stand) -> Option<String> {
    match stand {
        Stand::Daemon(None) | Stand::Bare => None,
        Stand::Scripted(scripts, source) => (!scripts.slices).then(|| {
            let name = source.path.file_name().unwrap_or_default().display();
            format!("{name} does not say `slices = true`")
        }),
        Stand::Daemon(Some(config)) => {
            let is_in_memory = |device: &&str| IN_MEMORY.iter().any(|it| device.starts_with(it));
            let mut outside = (of_ports(&config.table, "device").filter(|it| !is_in_memory(it)))
                .chain(of_ports(&config.table, "tap"));
            if let Some(device) = outside.next() {
                return Some(format!("the device {device} cannot be stopped with its side"));
            }
            let mut cables = config.table.get("cable")?.as_table()?.iter();
            let (name, _) =
                cables.find(|(_, cable)| IMPAIRMENTS.iter().any(|key| cable.get(key).is_some()))?;
            Some(format!("stopping would change the rate, delay or loss of the cable {name}"))
        }
    }
}

/// What a config's daemon holds, and a second daemon cannot have.
fn claims(stand: &Stand) -> Vec<String> {
    let Stand::Daemon(Some(config)) = stand else { return Vec::new() };
    let socket = |device: &str| {
        let named = |word| SOCKET_ARGUMENTS.iter().find_map(|key| str::strip_prefix(word, key));
        match device.split(',').find_map(named) {
            Some(path) => Some(format!("the socket {path}")),
            None => device.starts_with("net_memif").then(|| "memif's default socket".to_owned()),
        }
    };
    let metrics = config.table.get("metrics").map(|it| format!("the metrics' address {it}"));
    of_ports(&config.table, "device").filter_map(socket).chain(metrics).collect()
}

fn of_ports<'a>(config: &'a Table, key: &'a str) -> impl Iterator<Item = &'a str> {
    let ports = config.get("port").and_then(Value::as_array).into_iter().flatten();
    ports.filter_map(move |port| port.get(key)?.as_str())
}

#[test]
fn slices_are_for_sides_that_can_be_up_at_once_and_stopped() {
    let sentence = |texts: [&str; 2], load: &Load, wanted| {
        let [old, new] = texts.map(|text| Stand::parse("s.toml".as_ref(), text).unwrap());
        Turns::choose([&old, &new], load, wanted).sentence()
    };
    let device = |device: &str| format!("[[port]]\ndevice = '{device}'");
    let (lab, memif) = ("[[port]]\ncable = 'c'\n", &*device("net_memif0,socket=/a"));
    let metrics = &*format!("metrics = '198.18.0.1:9000'\n{lab}");
    for (sides, expected) in [
        ([lab, lab], "slices of 40 ms"),
        ([lab, "client = ''\nslices = true"], "slices of"),
        ([memif, &device("net_memif0,socket=/b")], "slices of"),
        ([memif, memif], "both need the socket /a"),
        ([&device("net_memif0"), &device("net_memif1")], "default socket"),
        ([metrics, metrics], "metrics' address"),
        ([lab, "client = ''"], "s.toml does not say"),
        ([&device("0000:01:00.0"), lab], "the device 0000:01:00.0"),
        ([lab, &device("net_af_packet0,iface=eth0")], "the device net_af_packet0"),
        ([lab, &format!("{lab}[cable.c]\ndelay = '1ms'")], "the cable c"),
    ] {
        let sentence = sentence(sides, &Load::Bulk, None);
        assert!(sentence.contains(expected), "{sides:?}: {sentence}");
    }
    let own = Load::Command { command: "true".into(), server: None, lower_is_better: false };
    assert!(sentence([lab, lab], &own, None).contains("give --slices"));
    assert!(sentence([memif, memif], &own, Some(true)).contains("slices of"));
    assert!(sentence([lab, lab], &Load::Bulk, Some(false)).contains("whole runs"));
}
