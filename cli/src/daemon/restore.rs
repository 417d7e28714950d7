//! Making the last daemon's changes again, before this one serves a frame.
//!
//! The config may have been edited meanwhile. Where it now gives a setting a value that it never had
//! in the last daemon, the config is newer and counts. One that it had was saved before the change.

use std::collections::HashSet;

use anyhow::{Result, bail};
use fastsock_protocols::util::lines::Refusal;
use fastsock_runtime::config::{Link, StackConfig};
use fastsock_runtime::control::{HostControl, Stack};

use super::journal::{self, Batch, Change, Journal, Kind};
use super::setting::Setting;
use crate::output;

/// Further changes that were left out are only counted.
const MOST_TOLD: usize = 10;

#[derive(Default)]
struct Restoration<'t> {
    earlier_values: HashSet<u64>,
    restored: Vec<Change<'t>>,
    /// The config has since been given another value.
    outdated: Vec<Change<'t>>,
    /// Each with the reason. They stay in the journal, for a config that they fit.
    refused: Vec<(Change<'t>, String)>,
    /// The journal to be, where each change has this config's value as the one before.
    kept: Batch,
}

/// `text` is the journal's. Returns what to add to the daemon's announcement.
pub fn restore(
    stack: &Stack,
    config: &StackConfig,
    journal: &mut Journal,
    text: String,
) -> Result<String> {
    let history = journal.history(&text)?;
    let earlier_values = history.earlier_values();
    let mut restoration = Restoration { earlier_values, ..Restoration::default() };
    for changes in history.changes.chunk_by(|one, other| one.host == other.host) {
        match stack.host(Some(changes[0].host)) {
            Ok(host) => restoration.restore_host(&host, changes),
            Err(refusal) => changes.iter().for_each(|it| restoration.refuse(it, &refusal)),
        }
    }
    // No frame comes from outside to a stack that has only cables.
    if config.ports().any(|port| matches!(port.link, Link::Device(_))) {
        restoration.require_acls()?;
    }
    restoration.tell_of_those_left_out();
    // The old journal is still right, so a full disk need not keep a router down.
    if let Err(error) = journal.replace(restoration.kept) {
        tracing::warn!("{error:#}");
    }
    let lines = journal::summary(&restoration.restored).into_iter();
    Ok(lines
        .map(|line| format!("  changed while last running, until `fastsock down`: {line}\n"))
        .collect())
}

impl<'t> Restoration<'t> {
    /// Routes go before the addresses change and come after it, since their gateways need subnets.
    fn restore_host(&mut self, host: &HostControl, changes: &[Change<'t>]) {
        let due = changes.iter().filter_map(|change| self.if_due(host, change));
        let (routes, others): (Vec<_>, Vec<_>) = due.partition(|it| it.change.kind == Kind::Route);
        let configured = routes.iter().filter(|route| !route.configured.is_empty());
        let withdrawn: String = configured.map(|route| format!("{}\n", route.change.key)).collect();
        if !withdrawn.is_empty()
            && let Err(refusal) = host.withdraw_routes(&withdrawn, None)
        {
            return routes.iter().chain(&others).for_each(|it| self.refuse(&it.change, &refusal));
        }
        for due in &others {
            let setting = Setting::with_key(due.change.kind, due.change.key);
            self.note(due, setting.and_then(|setting| setting.set(host, due.change.after)));
        }
        self.add_routes(host, &routes);
    }

    /// Where a route is refused, the config's is put back if that still fits.
    fn add_routes(&mut self, host: &HostControl, routes: &[Due<'t>]) {
        let line = |due: &Due, way: &str| match way {
            "" => String::new(),
            way => format!("{} {way}\n", due.change.key),
        };
        let add = |text: String| match &*text {
            "" => Ok(()),
            text => host.add_routes(text, "", None).map(drop),
        };
        if add(routes.iter().map(|due| line(due, due.change.after)).collect()).is_ok() {
            return routes.iter().for_each(|due| self.note(due, Ok(())));
        }
        let (mut fitting, mut wanted, mut fallbacks) = (Vec::new(), String::new(), String::new());
        for due in routes {
            let (new, old) = (line(due, due.change.after), line(due, &due.configured));
            match host.check_routes(&new) {
                Ok(()) => {
                    fitting.push(due);
                    wanted += &new;
                }
                Err(refusal) => self.refuse(&due.change, &refusal),
            }
            if !due.change.after.is_empty() && host.check_routes(&old).is_ok() {
                fallbacks += &old;
            }
        }
        // They were in the table a moment ago, so there is room for them.
        _ = add(fallbacks);
        let added = add(wanted).map_err(|refusal| refusal.reason);
        for due in fitting {
            let outcome = if due.change.after.is_empty() { Ok(()) } else { added.clone() };
            self.note(due, outcome.map_err(Refusal::from));
        }
    }

    /// `None` if nothing is to be done about the change.
    fn if_due(&mut self, host: &HostControl, change: &Change<'t>) -> Option<Due<'t>> {
        let configured = Setting::with_key(change.kind, change.key).and_then(|it| it.value(host));
        match configured {
            Err(refusal) => self.refuse(change, &refusal),
            Ok(value) if value == change.after => {}
            Ok(configured) if self.earlier_values.contains(&change.hash_with(&configured)) => {
                // It differs from the config, even if it is back at its first value.
                let before = if change.after.is_empty() { "saved" } else { "" };
                return Some(Due { change: Change { before, ..*change }, configured });
            }
            Ok(_) if change.is_undone() => {}
            Ok(value) if value != change.before && !value.is_empty() => self.outdated.push(*change),
            Ok(configured) => return Some(Due { change: *change, configured }),
        }
        None
    }

    fn note(&mut self, due: &Due<'t>, outcome: Result<(), Refusal>) {
        match outcome {
            Ok(()) => {
                self.restored.push(due.change);
                self.kept.push(Change { before: &due.configured, ..due.change });
            }
            Err(refusal) => self.refuse(&due.change, &refusal),
        }
    }

    fn refuse(&mut self, change: &Change<'t>, refusal: &Refusal) {
        if !change.is_undone() {
            self.refused.push((*change, refusal.reason.clone()));
            self.kept.push(*change);
        }
    }

    /// To run without an ACL that was in force would let through what it stopped.
    fn require_acls(&self) -> Result<()> {
        let mut refused = self.refused.iter();
        match refused.find(|(change, _)| change.kind == Kind::Acl && !change.after.is_empty()) {
            Some((change, reason)) => bail!(
                "{} was loaded into the last daemon, and does not fit this config ({reason}): \
                 mend the config, or run `fastsock down` to forget that daemon's changes",
                name(change)
            ),
            None => Ok(()),
        }
    }

    fn tell_of_those_left_out(&self) {
        let outdated = self.outdated.iter().map(|change| (change, "the config has a newer value"));
        let refused = self.refused.iter().map(|(change, reason)| (change, reason.as_str()));
        for (change, reason) in outdated.chain(refused).take(MOST_TOLD) {
            output::tell(&format!(
                "fastsock: the change to {} is not restored: {reason}",
                name(change)
            ));
        }
        if let more @ 1.. = (self.outdated.len() + self.refused.len()).saturating_sub(MOST_TOLD) {
            output::tell(&format!("fastsock: nor are {more} more"));
        }
    }
}

/// A change that is to be made.
struct Due<'t> {
    change: Change<'t>,
    /// The value that the config gives the setting.
    configured: String,
}

fn name(change: &Change) -> String {
    format!("the {} `{}` of host {}", change.kind.noun(), change.key, change.host)
}
