//! Where a workload runs, as the user describes it: a stand file, or a config of fastsock's.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fastsock_input::text_file::read_file;
use serde::Deserialize;
use toml::Table;

use crate::sample::facts::{Facts, config_facts};

/// The most bytes in a stand file, or in any other file that is given as a side.
pub(crate) const LONGEST_FILE: u64 = 64 << 20;
const SCRIPT_KEYS: [&str; 6] = ["setup", "teardown", "client", "server", "address", "slices"];

#[derive(Clone, Debug)]
pub(crate) enum Stand {
    /// A daemon with this config, or else with the lab.
    Daemon(Option<Source>),
    Scripted(Scripts, Source),
    /// A command of the user's that needs no stand.
    Bare,
}

#[derive(Clone, Debug)]
pub(crate) struct Source {
    /// The file's absolute path.
    pub path: PathBuf,
    pub table: Table,
}

/// A stand file. Its strings are pieces of `sh`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Scripts {
    pub setup: String,
    pub teardown: String,
    /// `client` and `server` are put before the client's and the server's command line.
    pub client: String,
    pub server: String,
    /// The server's address.
    pub address: Option<IpAddr>,
    /// Whether the stand can be up beside another, and stops when its processes do.
    pub slices: bool,
}

impl Stand {
    pub(crate) fn parse(path: &Path, text: &str) -> Result<Self> {
        let not_toml = |error: toml::de::Error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
            anyhow::anyhow!("line {line}: {}", error.message().replace(char::is_control, " "))
        };
        let table: Table = toml::from_str(text).map_err(not_toml)?;
        let source = Source { path: std::path::absolute(path)?, table };
        if source.table.contains_key("port") {
            return Ok(Self::Daemon(Some(source)));
        }
        ensure!(
            SCRIPT_KEYS.iter().any(|key| source.table.contains_key(*key)),
            "it has neither a config's [[port]] nor any of a stand's keys, which are {}",
            SCRIPT_KEYS.join(", ")
        );
        let mut scripts: Scripts = toml::from_str(text).map_err(not_toml)?;
        // The shell would take a carriage return for part of a word.
        for script in [&mut scripts.setup, &mut scripts.teardown] {
            *script = script.replace("\r\n", "\n");
        }
        for prefix in [&mut scripts.client, &mut scripts.server] {
            // A line break would leave the command to run by itself, off the stand.
            *prefix = prefix.replace("\r\n", "\n").replace("\\\n", " ").trim().replace('\n', " ");
        }
        Ok(Self::Scripted(scripts, source))
    }

    pub(crate) fn load(path: &Path) -> Result<Self> {
        let text = read_file(path, LONGEST_FILE, "shorten it")?;
        Self::parse(path, &text).with_context(|| path.display().to_string())
    }

    pub(crate) fn facts(&self) -> Facts {
        let mut facts = Facts::new();
        match self {
            Self::Daemon(None) => _ = facts.insert("stand".into(), "the lab".into()),
            Self::Daemon(Some(config)) => {
                facts.insert("stand".into(), "a config".into());
                facts.extend(config_facts(&config.table));
            }
            Self::Scripted(_, source) => {
                facts.insert("stand".into(), source.path.display().to_string());
            }
            Self::Bare => {}
        }
        facts
    }

    /// The file's contents, to notice that it has changed.
    pub(crate) fn definition(&self) -> String {
        match self {
            Self::Daemon(Some(source)) | Self::Scripted(_, source) => source.table.to_string(),
            Self::Daemon(None) | Self::Bare => String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Stand> {
        Stand::parse(Path::new("stand.toml"), text)
    }

    #[test]
    fn a_stand_saved_on_windows_runs_the_same_lines() {
        let text = "\u{feff}setup = '''\r\na\r\nb'''\r\nclient = '''\r\nc \\\r\nd\r\ne\r\n'''\r\n";
        let Ok(Stand::Scripted(scripts, _)) = parse(text) else { panic!("{:?}", parse(text)) };
        assert_eq!((scripts.setup.as_str(), scripts.client.as_str()), ("a\nb", "c  d e"));
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        let mistake = |text| parse(text).unwrap_err().to_string();
        assert!(
            mistake("client = ''\ntear_down = ''").starts_with("line 2: unknown field `tear_down`")
        );
        assert!(mistake("\n\naddress = '198.18.0.2/24'").starts_with("line 3: invalid IP address"));
        assert!(mistake("[package]").contains("neither a config's [[port]]"));
    }

    #[test]
    fn a_config_is_listed_key_by_key() {
        let facts =
            parse("[[port]]\n[[port]]\nmtu = 576\n[cable.lab]\nrate = '10G'").unwrap().facts();
        assert_eq!(facts["config: port[2].mtu"], "576");
        assert_eq!(facts["config: cable.lab.rate"], "10G");
    }
}
