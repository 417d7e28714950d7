//! What to report on one interface for one IP version, and when (RFC 3376 §5, RFC 3810 §6).

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use super::group::{Change, Group, Mode};
use super::query::{Query, Version};
use super::report::{Record, RecordKind};
use crate::route::addresses::ALL_NODES;
use crate::util::time::Instant;

/// A change is reported twice, which is the default robustness. The second time is within this.
const UNSOLICITED_REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// The Older Version Querier Present Timeout, for the default query interval.
const OLDER_QUERIER_TIMEOUT: Duration = Duration::from_secs(2 * 125 + 10);

/// What has changed in a group and is still to be reported.
#[derive(Default)]
struct News {
    has_new_mode: bool,
    sources: BTreeSet<IpAddr>,
}

#[derive(Default)]
pub(super) struct Link {
    groups: BTreeMap<IpAddr, Group>,
    /// Changes that have not been reported, and those that have been reported once.
    fresh: BTreeMap<IpAddr, News>,
    to_repeat: BTreeMap<IpAddr, News>,
    repeat_at: Option<Instant>,
    /// At least the number of groups and sources in `fresh`, which grows while the port is full.
    pub unreported: usize,
    /// When to answer a general query, and when the queries about the groups in `queried`.
    general_at: Option<Instant>,
    specific_at: Option<Instant>,
    queried: BTreeSet<IpAddr>,
    /// Until when a querier of each of the two older versions counts as present.
    older_querier_until: [Instant; 2],
    /// Frames that wait for their turn on the port.
    pub outbox: VecDeque<Vec<u8>>,
}

impl Link {
    pub(super) fn has(&self, group: IpAddr) -> bool {
        self.groups.contains_key(&group)
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = IpAddr> {
        self.groups.keys().copied()
    }

    pub(super) fn other_sources(&self, group: IpAddr, source: IpAddr) -> usize {
        self.groups.get(&group).map_or(0, |group| group.other_sources(source))
    }

    pub(super) fn change(&mut self, address: IpAddr, mode: Mode, change: Change, reports: bool) {
        let group = self.groups.entry(address).or_default();
        let old_mode = group.mode();
        let (sources, has_new_mode) = (group.apply(mode, change), group.mode() != old_mode);
        if group.is_empty() {
            self.groups.remove(&address);
        }
        if reports && is_reported(address) && (has_new_mode || !sources.is_empty()) {
            let news = self.fresh.entry(address).or_default();
            news.has_new_mode |= has_new_mode;
            let known = news.sources.len();
            news.sources.extend(sources);
            self.unreported += (news.sources.len() - known).max(1);
        }
    }

    /// A query that names sources is answered with the group's whole state, which covers them.
    pub(super) fn take_query(&mut self, now: Instant, query: &Query, random: u32) {
        let timer = match query.group {
            Some(group) if !self.has(group) => return,
            Some(group) => {
                self.queried.insert(group);
                &mut self.specific_at
            }
            None => {
                if let Some(until) = self.older_querier_until.get_mut(query.version as usize) {
                    *until = now + OLDER_QUERIER_TIMEOUT;
                }
                &mut self.general_at
            }
        };
        let at = now + part_of(query.max_delay, random);
        *timer = Some(timer.map_or(at, |earlier| earlier.min(at)));
    }

    pub(super) fn report_all(&mut self) {
        self.general_at = Some(Instant::ZERO);
    }

    pub(super) fn deadline(&self) -> Instant {
        let timers = [self.repeat_at, self.general_at, self.specific_at].into_iter().flatten();
        if self.fresh.is_empty() {
            timers.fold(Instant::NEVER, Instant::min)
        } else {
            Instant::ZERO
        }
    }

    /// Takes the records that are due, and gives the version to send them in. `own` gives the groups
    /// that the host has joined for itself.
    pub(super) fn due_records(
        &mut self,
        now: Instant,
        random: u32,
        own: impl FnOnce() -> Vec<IpAddr>,
    ) -> (Version, Vec<Record>) {
        let version = match self.older_querier_until.map(|until| now < until) {
            [true, _] => Version::Oldest,
            [_, true] => Version::Older,
            _ => Version::Current,
        };
        let (is_due, mut records) =
            (|timer: &mut Option<Instant>| timer.take_if(|at| *at <= now).is_some(), Vec::new());
        if is_due(&mut self.repeat_at) {
            for (address, news) in std::mem::take(&mut self.to_repeat) {
                records.extend(self.change_records(address, &news, version));
            }
        }
        self.unreported = 0;
        for (address, mut news) in std::mem::take(&mut self.fresh) {
            // A change joins those of the group that have yet to be repeated.
            if let Some(earlier) = self.to_repeat.remove(&address) {
                news.has_new_mode |= earlier.has_new_mode;
                news.sources.extend(earlier.sources);
            }
            records.extend(self.change_records(address, &news, version));
            self.to_repeat.insert(address, news);
            self.repeat_at.get_or_insert(now + part_of(UNSOLICITED_REPORT_INTERVAL, random));
        }
        let mut asked = if is_due(&mut self.specific_at) {
            std::mem::take(&mut self.queried)
        } else {
            BTreeSet::new()
        };
        let mut own = is_due(&mut self.general_at).then(own).map(BTreeSet::from_iter);
        if let Some(own) = &mut own {
            asked.extend(self.groups.keys().filter(|group| !own.contains(group)));
        }
        for group in own.into_iter().flatten() {
            records.push(Record { kind: RecordKind::IsExclude, group, sources: Vec::new() });
        }
        for address in asked.into_iter().filter(|&group| is_reported(group) && self.has(group)) {
            records
                .push(self.state_record(address, [RecordKind::IsInclude, RecordKind::IsExclude]));
        }
        (version, records)
    }

    fn change_records(&self, address: IpAddr, news: &News, version: Version) -> Vec<Record> {
        if news.has_new_mode || version != Version::Current {
            return vec![
                self.state_record(address, [RecordKind::ToInclude, RecordKind::ToExclude]),
            ];
        }
        let is_wanted =
            |source: &IpAddr| self.groups.get(&address).is_some_and(|it| it.wants(*source));
        let (allowed, blocked): (Vec<_>, Vec<_>) =
            news.sources.iter().copied().partition(is_wanted);
        let records = [(RecordKind::Allow, allowed), (RecordKind::Block, blocked)].into_iter();
        let records = records.filter(|(_, sources)| !sources.is_empty());
        records.map(|(kind, sources)| Record { kind, group: address, sources }).collect()
    }

    /// `kinds` has the record's type for each [`Mode`].
    fn state_record(&self, address: IpAddr, kinds: [RecordKind; 2]) -> Record {
        let state = self.groups.get(&address).map(|group| (group.mode(), group.source_list()));
        let (mode, sources) = state.unwrap_or((Mode::Include, Vec::new()));
        Record { kind: kinds[mode as usize], group: address, sources }
    }
}

/// Every node is in the group of all nodes, and a scope below the link's concerns no other node.
fn is_reported(group: IpAddr) -> bool {
    match group {
        IpAddr::V4(group) => group != Ipv4Addr::new(224, 0, 0, 1),
        IpAddr::V6(group) => group != ALL_NODES && group.octets()[1] & 0xf > 1,
    }
}

fn part_of(span: Duration, random: u32) -> Duration {
    span.mul_f64(f64::from(random) / f64::from(u32::MAX))
}
