//! Replaying the journal on a config: the last daemon's at the start, and this one's at a reload.
//! Both follow one set of rules, so a restart after a reload changes nothing.
//!
//! The config may have been edited meanwhile. If it gives a setting a value that the daemon never
//! had, the config is newer and wins. If the daemon did have that value, the config was saved before
//! the change, and the change wins.

use std::collections::HashSet;

use anyhow::{Result, bail};
use fastsock_protocols::route::RouteTable;
use fastsock_protocols::util::lines::Refusal;
use fastsock_runtime::config::StackConfig;
use fastsock_runtime::control::{Draft, HostDraft};

use super::journal::{self, Batch, Change, History, Kind};
use super::setting::Setting;

/// The most skipped changes that are listed. The rest are only counted.
const MAX_LISTED: usize = 10;

#[derive(Default)]
struct Restoration<'t> {
    earlier_values: HashSet<u64>,
    restored: Vec<Change<'t>>,
    /// Changes to settings that the config has since given another value.
    outdated: Vec<Change<'t>>,
    /// Changes that stay in force although the config has changed their settings too.
    hiding: Vec<Change<'t>>,
    /// Changes that do not fit this config, each with the reason. They stay in the journal, for a
    /// later config that they fit.
    refused: Vec<(Change<'t>, String)>,
    /// The new journal, in which each change's `before` is this config's value.
    kept: Batch,
}

/// What has become of a journal's changes.
#[derive(Default)]
pub(super) struct Replayed {
    /// The journal that goes with the draft.
    pub kept: Batch,
    /// For each host, a line that counts the changes which are in the draft.
    pub summary: Vec<String>,
    /// The changes that are not in the draft, or that hide an edit to the config.
    pub warnings: Vec<String>,
}

/// Makes the changes of `history` to a draft of `config`.
pub(super) fn replay(
    draft: &mut Draft,
    config: &StackConfig,
    history: &History,
) -> Result<Replayed> {
    let earlier_values = history.earlier_values();
    let mut restoration = Restoration { earlier_values, ..Restoration::default() };
    for changes in history.changes.chunk_by(|one, other| one.host == other.host) {
        match draft.hosts.iter_mut().find(|host| host.name == changes[0].host) {
            Some(host) => restoration.restore_host(host, changes),
            None => {
                let refusal = format!("there is no host `{}`", changes[0].host).into();
                changes.iter().for_each(|it| restoration.refuse(it, &refusal));
            }
        }
    }
    // A stack that has only cables gets no frame from outside, so it may run without an ACL.
    if config.devices().next().is_some() {
        restoration.require_acls()?;
    }
    let (summary, warnings) = (journal::summary(&restoration.restored), restoration.warnings());
    Ok(Replayed { kept: restoration.kept, summary, warnings })
}

impl<'t> Restoration<'t> {
    /// Routes are withdrawn before the addresses change and added afterwards, since their gateways
    /// must be on a subnet.
    fn restore_host(&mut self, host: &mut HostDraft, changes: &[Change<'t>]) {
        let pending = changes.iter().filter_map(|change| self.if_pending(host, change));
        let (routes, others): (Vec<_>, Vec<_>) =
            pending.partition(|it| it.change.kind == Kind::Route);
        let configured = routes.iter().filter(|route| !route.configured.is_empty());
        let withdrawn: String = configured.map(|route| format!("{}\n", route.change.key)).collect();
        if !withdrawn.is_empty()
            && let Err(refusal) = host.routes.withdraw(&withdrawn)
        {
            return routes.iter().chain(&others).for_each(|it| self.refuse(&it.change, &refusal));
        }
        for pending in &others {
            let setting = Setting::with_key(pending.change.kind, pending.change.key);
            self.note(pending, setting.and_then(|setting| setting.set(host, pending.change.after)));
        }
        self.add_routes(&mut host.routes, &routes);
    }

    /// Where a route is refused, the config's is put back if that still fits.
    fn add_routes(&mut self, table: &mut RouteTable, routes: &[PendingChange<'t>]) {
        let line = |pending: &PendingChange, way: &str| match way {
            "" => String::new(),
            way => format!("{} {way}\n", pending.change.key),
        };
        let add = |table: &mut RouteTable, text: String| match &*text {
            "" => Ok(()),
            text => table.add(text, "").map(drop),
        };
        if add(table, routes.iter().map(|pending| line(pending, pending.change.after)).collect())
            .is_ok()
        {
            return routes.iter().for_each(|pending| self.note(pending, Ok(())));
        }
        let (mut fitting, mut wanted, mut fallbacks) = (Vec::new(), String::new(), String::new());
        for pending in routes {
            let (new, old) =
                (line(pending, pending.change.after), line(pending, &pending.configured));
            match table.check(&new) {
                Ok(()) => {
                    fitting.push(pending);
                    wanted += &new;
                }
                Err(refusal) => self.refuse(&pending.change, &refusal),
            }
            if !pending.change.after.is_empty() && table.check(&old).is_ok() {
                fallbacks += &old;
            }
        }
        // These routes were in the table a moment ago, so there is room for them.
        _ = add(table, fallbacks);
        let added = add(table, wanted).map_err(|refusal| refusal.reason);
        for pending in fitting {
            let outcome = if pending.change.after.is_empty() { Ok(()) } else { added.clone() };
            self.note(pending, outcome.map_err(Refusal::from));
        }
    }

    /// Returns the change if it must be replayed. Otherwise records why not, where the user should
    /// know.
    fn if_pending(&mut self, host: &HostDraft, change: &Change<'t>) -> Option<PendingChange<'t>> {
        let configured = Setting::with_key(change.kind, change.key).and_then(|it| it.value(host));
        match configured {
            Err(refusal) => self.refuse(change, &refusal),
            Ok(value) if value == change.after => {}
            Ok(configured) if self.earlier_values.contains(&change.hash_with(&configured)) => {
                // The setting differs from the config, so it must not look undone even if it is
                // back at its first value.
                let before = if change.after.is_empty() { "saved" } else { "" };
                let is_hiding = configured != change.before;
                return Some(PendingChange {
                    change: Change { before, ..*change },
                    configured,
                    is_hiding,
                });
            }
            Ok(_) if change.is_undone() => {}
            Ok(value) if value != change.before && !value.is_empty() => self.outdated.push(*change),
            Ok(configured) => {
                let is_hiding = configured != change.before;
                return Some(PendingChange { change: *change, configured, is_hiding });
            }
        }
        None
    }

    fn note(&mut self, pending: &PendingChange<'t>, outcome: Result<(), Refusal>) {
        match outcome {
            Ok(()) => {
                self.restored.push(pending.change);
                self.hiding.extend(pending.is_hiding.then_some(pending.change));
                self.kept.push(Change { before: &pending.configured, ..pending.change });
            }
            Err(refusal) => self.refuse(&pending.change, &refusal),
        }
    }

    fn refuse(&mut self, change: &Change<'t>, refusal: &Refusal) {
        if !change.is_undone() {
            self.refused.push((*change, refusal.reason.clone()));
            self.kept.push(*change);
        }
    }

    /// Fails if an ACL could not be restored, since running without it would let through what it
    /// blocked.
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

    fn warnings(&self) -> Vec<String> {
        let outdated = self.outdated.iter().map(|change| (change, "the config has a newer value"));
        let refused = self.refused.iter().map(|(change, reason)| (change, reason.as_str()));
        let skipped = outdated.chain(refused).map(|(change, reason)| {
            format!("the change to {} is not restored: {reason}", name(change))
        });
        let mut lines: Vec<_> = skipped.take(MAX_LISTED).collect();
        if let more @ 1.. = (self.outdated.len() + self.refused.len()).saturating_sub(MAX_LISTED) {
            lines.push(format!("nor are {more} more"));
        }
        lines.extend(self.hiding.iter().take(MAX_LISTED).map(|change| {
            let remedy = "`fastsock reload --forget` drops what commands have changed";
            format!(
                "{} stays as a command left it, although the config has changed: {remedy}",
                name(change)
            )
        }));
        lines
    }
}

/// A change that must be replayed.
struct PendingChange<'t> {
    change: Change<'t>,
    /// The value that the config gives the setting.
    configured: String,
    /// Whether that value is not the one that the config had when the change was made.
    is_hiding: bool,
}

fn name(change: &Change) -> String {
    format!("the {} `{}` of host {}", change.kind.noun(), change.key, change.host)
}
