//! The daemon's config, and replacing it for `fastsock reload` and SIGHUP.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, bail};
use fastsock_protocols::host_config::TcpEngine;
use fastsock_runtime::config::{self, Config, Differences};
use fastsock_runtime::control::{Draft, Stack};

use super::journal::{self, Journal};
use super::metrics_server::MetricsServer;
use super::restore::{self, Replayed};
use crate::reload::{ReloadRequest, Reloaded};
use crate::route_acl;

/// The options of `fastsock up` that replace keys of the config. They hold for reloads too.
pub(crate) struct Overrides {
    pub engine: Option<TcpEngine>,
    pub lcores: Option<config::Lcores>,
}

/// The config that is in force, and where it came from.
pub(super) struct RunningConfig {
    pub config: Config,
    /// `None` for the built-in lab.
    path: Option<PathBuf>,
    overrides: Overrides,
}

impl Overrides {
    fn apply(&self, mut config: Config) -> Config {
        config.stack.tcp.engine = self.engine.unwrap_or(config.stack.tcp.engine);
        config.stack.cpus = self.lcores.clone().unwrap_or(config.stack.cpus);
        config
    }
}

impl RunningConfig {
    pub(super) fn load(path: Option<&Path>, overrides: Overrides) -> Result<Self> {
        let config = overrides.apply(path.map_or_else(|| Ok(config::lab()), config::load)?);
        Ok(Self { config, path: path.map(std::path::absolute).transpose()?, overrides })
    }

    /// On error, nothing has changed.
    pub(super) fn reload(
        &mut self,
        request: ReloadRequest,
        stack: &Stack,
        journal: &mut Journal,
        metrics: &mut MetricsServer,
    ) -> Result<Reloaded> {
        let path = request.config.or_else(|| self.path.clone());
        let path =
            path.context("the daemon was started without a config: run `fastsock reload CONFIG`")?;
        let new = self.overrides.apply(config::load_while_running(&path)?);
        let Differences { live, for_restart, has_same_ports } =
            Differences::between(&self.config, &new);
        if !request.check && !for_restart.is_empty() {
            let lines: String = for_restart.iter().map(|line| format!("\n  {line}")).collect();
            bail!(
                "restart the daemon, or undo these edits to {}, which need a restart:{lines}",
                path.display()
            );
        }
        let mut reloaded = Reloaded {
            config: path.display().to_string(),
            changes: live,
            for_restart,
            notes: Vec::new(),
            warnings: route_acl::config_warnings(&new.stack.hosts).collect(),
        };
        if !has_same_ports {
            return Ok(reloaded);
        }
        if new.stack.limits.sessions > self.config.stack.limits.sessions {
            new.stack.check_session_memory()?;
        }
        let (draft, replayed) = draft(stack, &new, journal, request.forget)?;
        let prefix = if request.forget {
            "changes by commands that go"
        } else {
            "changes by commands that stay"
        };
        reloaded.notes.extend(replayed.summary.iter().map(|line| format!("{prefix}: {line}")));
        reloaded.warnings.extend(replayed.warnings);
        if request.check {
            metrics.check(new.metrics)?;
            reloaded.changes.extend(stack.preview(&draft).map_err(Error::msg)?);
            return Ok(reloaded);
        }

        let applied = metrics.move_if(new.metrics, || stack.apply(&draft).map_err(Error::msg))?;
        reloaded.changes.extend(applied.changes);
        reloaded.warnings.extend(applied.failures);
        // Until this is written the old journal stands, and replays on the new config to the same end.
        if let Err(error) = journal.replace(replayed.kept) {
            reloaded
                .warnings
                .push(format!("a restart or reload may bring back changes by commands: {error:#}"));
        }
        if self.path.as_ref().is_none_or(|old| old.canonicalize().ok() != path.canonicalize().ok())
        {
            reloaded
                .notes
                .push("later reloads read this file, but a restart must be given it".into());
        }
        (self.config, self.path) = (new, Some(path));
        Ok(reloaded)
    }
}

/// A draft of `config`, with the journal's changes unless they are to be forgotten.
fn draft(
    stack: &Stack,
    config: &Config,
    journal: &Journal,
    forget: bool,
) -> Result<(Draft, Replayed)> {
    let mut draft = stack.draft(&config.stack).map_err(Error::msg)?;
    let text = journal.current();
    let history =
        text.as_ref().map_err(|error| anyhow!("{error:#}")).and_then(|text| journal.history(text));
    let replayed = if forget {
        let changes = history.unwrap_or_default().changes;
        Replayed { summary: journal::summary(&changes), ..Replayed::default() }
    } else {
        restore::replay(&mut draft, &config.stack, &history?)?
    };
    Ok((draft, replayed))
}
