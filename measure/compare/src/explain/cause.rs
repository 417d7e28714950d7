//! From counters to a cause.
//!
//! One fault moves many counters: a starved lcore makes ACKs late, and the queue before a full link
//! fills the peer's window. So the causes are tested in order, each before those that it can mimic.

use fastsock_report::Cell;
use serde::{Deserialize, Serialize};
use statrs::statistics::Statistics;

use super::moved::{Moved, values};
use super::names::*;
use crate::sample::Run;

/// A cause must account for this share of the time that the slower side loses.
const MOST: f64 = 0.5;
/// The share for a cause that also costs time under other counters' names.
const MUCH: f64 = 0.3;
/// The use in percent at which a link counts as full. It is under 100 because a run's start and end
/// leave the link idle.
const FULL_LINK: f64 = 80.0;
/// The least rise of the minimum round trip, in µs, that shows a longer path. A slower stack alone
/// adds less.
const MIN_DELAY: f64 = 20.0;

/// The counters that show where packets are lost.
const DROPS: [(&str, &str); 18] = [
    ("cable_lost", "the cable loses frames"),
    ("cable_queue_full", "the cable's queue overflows"),
    ("rx_missed", "a port's receive ring overflows"),
    ("rx_device_error", "a port receives damaged frames"),
    ("tx_queue_full", "a port's transmit queue overflows"),
    ("rx_no_buffer", "packet buffers run out"),
    ("tx_no_buffer", "packet buffers run out"),
    ("no_buffer", "packet buffers run out"),
    ("handoff_full", "the queue between two lcores overflows"),
    ("neighbor_queue_full", "a neighbour does not answer"),
    ("no_route", "packets have no route"),
    ("acl_denied", "an ACL drops packets"),
    ("tx_acl_denied", "an ACL drops packets"),
    ("tcp_bad_checksum", "segments arrive damaged"),
    ("tcp_too_many_holes", "the receiver cannot keep all that comes out of order"),
    ("tcp_accept_queue_full", "the server's backlog overflows"),
    ("tcp_no_memory", "connections are refused for want of memory"),
    ("udp_queue_full", "the receiving program does not keep up with its datagrams"),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cause {
    pub kind: String,
    pub sentence: String,
}

pub(super) struct Evidence<'a> {
    /// The slower side's label: "old" or "new".
    pub label: &'static str,
    pub slow: &'a [Run],
    pub fast: &'a [Run],
    /// The slower side's speed, as a share of the faster side's.
    pub speed: f64,
}

struct Finding {
    kind: &'static str,
    summary: &'static str,
    /// The name of each counter that shows the cause, with a clause about it.
    clauses: Vec<(String, String)>,
}

/// Returns the cause, with the names of the counters that show it.
pub(super) fn find(evidence: &Evidence) -> Option<(Cause, Vec<String>)> {
    let checks = [
        shared_cpu,
        loss_on_a_connection,
        full_link,
        longer_path,
        slow_reader,
        small_window,
        more_work,
        other_loss,
        slow_programs,
    ];
    let Finding { kind, summary, mut clauses } = checks.iter().find_map(|check| check(evidence))?;
    clauses.extend(change_of_engine(evidence));
    let (cited, clauses): (Vec<_>, Vec<_>) = clauses.into_iter().unzip();
    let sentence = format!("The {} side {summary}: {}.", evidence.label, clauses.join("; "));
    Some((Cause { kind: kind.to_owned(), sentence }, cited))
}

/// A move from smoltcp to the native engine is a reaction to trouble and not its cause, so it only
/// adds a clause to a finding.
fn change_of_engine(it: &Evidence) -> Option<(String, String)> {
    let busiest = MOVES.iter().map(|(reason, words)| {
        let text =
            format!("its busiest connection has left smoltcp after {words}, for {{}}% of the run");
        (moved_for(reason), text)
    });
    let many = MOVES.iter().map(|(reason, words)| {
        let text = format!("{{}} connections a second leave smoltcp after {words}");
        (rate_of(&format!("tcp_moved_for_{reason}")), text)
    });
    busiest.chain(many).find(|(name, _)| it.rose(name)).map(|(name, text)| it.clause(&name, &text))
}

fn shared_cpu(it: &Evidence) -> Option<Finding> {
    let taken = (it.slow(WAITING) - it.fast(WAITING)) / 100.0;
    (it.rose(WAITING) && taken >= MUCH * (1.0 - it.speed)).then(|| Finding {
        kind: "cpu-shared",
        summary: "is short of CPU, because something else runs on the stack's",
        clauses: vec![it.clause(WAITING, "its lcore waits for the CPU {}% of the time")],
    })
}

/// Loss costs the time of its recovery, and then that of sending with a small congestion window.
fn loss_on_a_connection(it: &Evidence) -> Option<Finding> {
    let is_held_back = it.fell(CONGESTION_WINDOW)
        && it.limits_account_for(&["recovery", "congestion_window", "port"]) >= MOST;
    let is_costly = is_held_back || it.limits_account_for(&["recovery"]) >= MUCH;
    let repeats = rate_of("tcp_retransmitted");
    // Bursts of loss vary too much from run to run for `rose`.
    if !is_costly || it.slow(&repeats) <= 2.0 * it.fast(&repeats) + 1.0 {
        return None;
    }
    let mut finding = loss(it);
    finding.clauses.push(match is_held_back && it.limits_account_for(&["recovery"]) < MOST {
        true => it.clause(CONGESTION_WINDOW, "the congestion window is down to {} bytes"),
        false => it.clause(&limited_by("recovery"), "repairs take {}% of the time"),
    });
    Some(finding)
}

fn other_loss(it: &Evidence) -> Option<Finding> {
    let mut events = DROPS.iter().map(|(name, _)| *name).chain(["tcp_retransmit_timeout"]);
    events.any(|event| it.rose(&rate_of(event))).then(|| loss(it))
}

fn loss(it: &Evidence) -> Finding {
    let rise = |event: &str| it.slow(&rate_of(event)) - it.fast(&rate_of(event));
    let drops = DROPS.iter().filter(|(event, _)| rise(event) > 0.0);
    let mut clauses = vec![match drops.max_by(|a, b| rise(a.0).total_cmp(&rise(b.0))) {
        Some((event, place)) => it.clause(&rate_of(event), &format!("{place}, {{}} a second")),
        None => it.clause(&rate_of("tcp_retransmitted"), "it sends {} segments a second again"),
    }];
    if rise("tcp_retransmit_timeout") > 0.0 {
        let stalls = "TCP stalls until a timeout {} times a second";
        clauses.push(it.clause(&rate_of("tcp_retransmit_timeout"), stalls));
    }
    Finding { kind: "loss", summary: "loses packets", clauses }
}

/// The link is the limit only if it stays full. Any other cause lowers the link's use as much as
/// the speed.
fn full_link(it: &Evidence) -> Option<Finding> {
    let stays_full = it.slow(LINK_USE) >= it.fast(LINK_USE) * (1.0 + it.speed) / 2.0;
    (it.slow(LINK_USE) >= FULL_LINK && stays_full).then(|| Finding {
        kind: "link",
        summary: "is held by its link, which is slower or carries more overhead",
        clauses: vec![it.clause(LINK_USE, "it uses {}% of the line rate")],
    })
}

fn longer_path(it: &Evidence) -> Option<Finding> {
    let added = it.slow(MIN_RTT) - it.fast(MIN_RTT);
    // The part of a round trip above the minimum is spent in queues, and has another cause.
    let is_the_path = added >= MIN_DELAY.max(MOST * (it.slow(RTT) - it.fast(RTT)));
    let matters = added >= MUCH * (1.0 - it.speed) * it.slow(RTT);
    (it.rose(MIN_RTT) && is_the_path && matters).then(|| Finding {
        kind: "delay",
        summary: "has a longer path",
        clauses: vec![it.clause(MIN_RTT, "the least round trip takes {} µs")],
    })
}

fn slow_reader(it: &Evidence) -> Option<Finding> {
    let piles_up = it.rose(UNREAD) && it.slow(UNREAD) > it.slow(PEER_WINDOW);
    (piles_up && it.fell(PEER_WINDOW) && it.limits_account_for(&["peer_window"]) >= MOST).then(
        || Finding {
            kind: "application",
            summary: "waits for the receiving program",
            clauses: vec![it.clause(UNREAD, "it leaves {} bytes unread")],
        },
    )
}

/// A window also fills behind any other bottleneck, but then the round trip grows.
fn small_window(it: &Evidence) -> Option<Finding> {
    let windows = [
        ("peer_window", PEER_WINDOW, "is held by a small receive window", "the window is {} bytes"),
        (
            "send_buffer",
            CONGESTION_WINDOW,
            "is held by a small send buffer",
            "{} bytes are in flight",
        ),
    ];
    let (limit, size, summary, text) = windows.into_iter().find(|&(limit, size, ..)| {
        it.fell(size) && !it.rose(RTT) && it.limits_account_for(&[limit]) >= MOST
    })?;
    let waits = it.clause(&limited_by(limit), "the sender waits for it {}% of the time");
    let mut clauses = vec![it.clause(size, text), waits];
    let probes = rate_of("tcp_persist_timeout");
    if it.rose(&probes) {
        clauses.push(it.clause(&probes, "it stays shut until a probe {} times a second"));
    }
    Some(Finding { kind: "window", summary, clauses })
}

/// Finds a stack that spends more cycles on each byte. An idler stack does too, and is told apart
/// by its smaller bursts.
fn more_work(it: &Evidence) -> Option<Finding> {
    let is_idler = it.fell(BUSY) || (it.fell(FRAMES_PER_BURST) && it.slow(BUSY) < 95.0);
    let is_dearer = it.slow(CYCLES_PER_BYTE) > it.fast(CYCLES_PER_BYTE);
    if is_idler || !is_dearer || it.accounts_for(BUSY) < MOST {
        return None;
    }
    let mut clauses = vec![
        it.clause(CYCLES_PER_BYTE, "it spends {} cycles on a byte"),
        it.clause(BUSY, "its lcore is busy {}% of the time"),
    ];
    for (name, text) in
        [(BYTES_PER_FRAME, "frames have {} bytes"), (FRAMES_PER_BURST, "bursts have {} frames")]
    {
        clauses.extend(it.fell(name).then(|| it.clause(name, text)));
    }
    Some(Finding {
        kind: "cpu-work",
        summary: "is short of CPU, because its stack does more work",
        clauses,
    })
}

fn slow_programs(it: &Evidence) -> Option<Finding> {
    (it.limits_account_for(&["application"]) >= MOST).then(|| Finding {
        kind: "application",
        summary: "waits for its programs",
        clauses: vec![
            it.clause(&limited_by("application"), "it has nothing to send {}% of the time"),
            it.clause(BUSY, "its lcore is busy {}% of the time"),
        ],
    })
}

impl Evidence<'_> {
    fn slow(&self, name: &str) -> f64 {
        mean(name, self.slow)
    }

    fn fast(&self, name: &str) -> f64 {
        mean(name, self.fast)
    }

    fn rose(&self, name: &str) -> bool {
        Moved::of(name, self.fast, self.slow).is_some_and(|it| it.new > it.old)
    }

    fn fell(&self, name: &str) -> bool {
        Moved::of(name, self.fast, self.slow).is_some_and(|it| it.new < it.old)
    }

    /// The slower side takes longer over the same work. This is the share of that extra time which
    /// goes to `name`, a percentage of each side's time.
    fn accounts_for(&self, name: &str) -> f64 {
        (self.slow(name) - self.fast(name) * self.speed) / 100.0 / (1.0 - self.speed)
    }

    fn limits_account_for(&self, limits: &[&str]) -> f64 {
        limits.iter().map(|limit| self.accounts_for(&limited_by(limit))).sum()
    }

    /// Fills the `{}` in `text` with the slower side's figure, and appends the other side's.
    fn clause(&self, name: &str, text: &str) -> (String, String) {
        let sign = if name.ends_with(PERCENT) { "%" } else { "" };
        let figure = |value| Cell::significant(value, 2).to_string();
        let own = text.replace("{}", &figure(self.slow(name)));
        let is_known = !values(name, self.fast).is_empty();
        let other = is_known.then(|| format!(" (against {}{sign})", figure(self.fast(name))));
        (name.to_owned(), own + &other.unwrap_or_default())
    }
}

/// A counter's mean over the runs, or zero if no run has it.
fn mean(name: &str, runs: &[Run]) -> f64 {
    Some(values(name, runs)).filter(|values| !values.is_empty()).map_or(0.0, Statistics::mean)
}
