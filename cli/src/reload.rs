//! `fastsock reload`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::control::{Client, Request};
use crate::output;

#[derive(Debug, Default, clap::Args, Serialize, Deserialize)]
pub(crate) struct ReloadRequest {
    /// A TOML file [default: the one that the daemon last read]
    pub config: Option<PathBuf>,
    /// Change nothing, but print what would change and what needs a restart. Exit with 1 if anything does
    #[arg(long)]
    pub check: bool,
    /// Also drop what `route`, `acl` and `set` have changed
    #[arg(long)]
    pub forget: bool,
}

/// The daemon's answer. Each entry is a line.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Reloaded {
    pub config: String,
    pub changes: Vec<String>,
    /// Only a check has these, since they make a reload fail.
    pub for_restart: Vec<String>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

pub(crate) fn reload(mut request: ReloadRequest) -> Result<ExitCode> {
    // The daemon opens the file, and has another working folder.
    request.config = request.config.map(std::path::absolute).transpose()?;
    let is_text = request.config.as_ref().is_none_or(|path| path.to_str().is_some());
    ensure!(is_text, "the config's path is not UTF-8: rename it, or name a link to it");
    let is_check = request.check;
    let mut reloaded: Reloaded =
        serde_json::from_value(Client::require()?.ask(&Request::Reload(request))?)?;
    reloaded.warnings.drain(..).for_each(output::warn);
    output::print(&reloaded.text(is_check))?;
    Ok(if reloaded.for_restart.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Reloaded {
    pub(crate) fn text(&self, is_check: bool) -> String {
        let Self { config, changes, for_restart, notes, .. } = self;
        let list = |heading: String, lines: &[String]| match lines {
            [] => String::new(),
            _ => lines.iter().fold(heading + "\n", |text, line| text + "  " + line + "\n"),
        };
        let changes = match (is_check, changes.is_empty() && for_restart.is_empty()) {
            (false, true) => format!("reloaded {config}, which changes nothing\n"),
            (false, false) => list(format!("reloaded {config}:"), changes),
            (true, true) => format!("a reload of {config} would change nothing\n"),
            (true, false) => list(format!("a reload of {config} would:"), changes),
        };
        let restart =
            list("these edits need a restart, so a reload would be refused:".into(), for_restart);
        notes.iter().fold(changes + &restart, |text, note| text + note + "\n")
    }
}
