//! `fastsock top`: rates and loads, from the difference between two snapshots of the daemon.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use fastsock_generator::results::figures::{bit_rate, frame_rate};
use fastsock_input::units;
use serde_json::{Value, json};

use crate::control::{Client, Request, Topic, WATCHED_SESSIONS};
use crate::{output, table};

const HOME_AND_ERASE: &str = "\x1b[H\x1b[J";
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const ROWS: usize = 10;

const LCORES: [&str; 5] = ["cpu", "load_%", "polling_%", "crowded_%", "frames/burst"];
const PORTS: [&str; 7] = ["host", "name", "up", "rx", "rx_packets", "tx", "tx_packets"];
const ERRORS: [&str; 5] = ["error", "host", "port", "per_second", "count"];
const SESSIONS: [&str; 8] = ["host", "local", "remote", "rx", "tx", "rtt_us", "pid", "program"];

#[derive(Args)]
pub(crate) struct Top {
    /// The time between two screens
    #[arg(long, short, default_value = "1s", value_parser = interval)]
    interval: Duration,
    /// Stop after this many screens [default: at Ctrl-C]
    #[arg(long, short = 'n')]
    count: Option<u64>,
}

struct Snapshot {
    at: Instant,
    lcores: Vec<Value>,
    ports: Vec<Value>,
    errors: Vec<Value>,
    sessions: Vec<Value>,
}

pub(crate) fn top(&Top { interval, count }: &Top) -> Result<()> {
    let before_each = if std::io::stdout().is_terminal() { HOME_AND_ERASE } else { "" };
    let mut old = Snapshot::take()?;
    for _ in 0..count.unwrap_or(u64::MAX) {
        std::thread::sleep(interval);
        let new = Snapshot::take()?;
        if !output::print_part(&format!("{before_each}{}\n", screen(&old, &new)))? {
            break;
        }
        old = new;
    }
    Ok(())
}

impl Snapshot {
    fn take() -> Result<Self> {
        let rows = |request| Client::require()?.rows(&request);
        Ok(Self {
            sessions: rows(Request::WatchSessions)?,
            at: Instant::now(),
            lcores: rows(Request::Show(Topic::Runtime))?,
            ports: rows(Request::Show(Topic::Interface))?,
            errors: rows(Request::Show(Topic::Errors))?,
        })
    }
}

fn screen(old: &Snapshot, new: &Snapshot) -> String {
    let seconds = (new.at - old.at).as_secs_f64();
    let lcores = old.lcores.iter().zip(&new.lcores).map(|(old, new)| lcore(old, new));
    let ports = old.ports.iter().zip(&new.ports).map(|(old, new)| {
        let (mut row, rate) = (new.clone(), |field: &str| growth(old, new, field) / seconds);
        for way in ["rx", "tx"] {
            let (bytes, packets) = (format!("{way}_bytes"), format!("{way}_packets"));
            row[way] = bit_rate(8.0 * rate(&bytes)).into();
            row[&packets] = frame_rate(rate(&packets)).into();
        }
        row
    });
    let errors = old.errors.iter().zip(&new.errors).map(|(old, new)| {
        let (mut row, rate) = (new.clone(), growth(old, new, "count") / seconds);
        row["error"] = new["name"].clone();
        row["per_second"] = rounded(rate);
        (rate, row)
    });
    let mut tables = vec![
        table::render(&LCORES, &lcores.collect::<Vec<_>>()),
        table::render(&PORTS, &ports.collect::<Vec<_>>()),
        table::render(&ERRORS, &highest(errors)),
        table::render(&SESSIONS, &busiest(old, new, seconds)),
    ];
    if new.sessions.len() >= WATCHED_SESSIONS {
        tables
            .push(format!("Only {WATCHED_SESSIONS} sockets of each host and lcore are watched.\n"));
    }
    tables.join("\n")
}

/// Load is the time in turns that had work, and polling the rest of the time on the CPU.
fn lcore(old: &Value, new: &Value) -> Value {
    let growth = |field| growth(old, new, field);
    let percent = |micros: f64| rounded(100.0 * micros / growth("elapsed_us").max(1.0));
    json!({
        "cpu": new["cpu"],
        "load_%": percent(growth("busy_us")),
        "polling_%": percent((growth("running_us") - growth("busy_us")).max(0.0)),
        "crowded_%": percent(growth("waiting_us")),
        "frames/burst": rounded(growth("rx_frames") / growth("rx_bursts").max(1.0)),
    })
}

fn busiest(old: &Snapshot, new: &Snapshot, seconds: f64) -> Vec<Value> {
    let key = |row: &Value| ["host", "protocol", "local", "remote"].map(|it| row[it].to_string());
    let earlier: HashMap<_, _> = old.sessions.iter().map(|row| (key(row), row)).collect();
    highest(new.sessions.iter().map(|new| {
        let old = earlier.get(&key(new)).copied().unwrap_or(&Value::Null);
        let [rx, tx] = ["bytes_received", "bytes_acked"].map(|it| growth(old, new, it) / seconds);
        let mut row = new.clone();
        (row["rx"], row["tx"]) = (bit_rate(8.0 * rx).into(), bit_rate(8.0 * tx).into());
        (rx + tx, row)
    }))
}

fn highest(rows: impl Iterator<Item = (f64, Value)>) -> Vec<Value> {
    let mut rows: Vec<_> = rows.filter(|(rate, _)| *rate > 0.0).collect();
    rows.sort_by(|(one, _), (other, _)| other.total_cmp(one));
    rows.into_iter().take(ROWS).map(|(_, row)| row).collect()
}

/// The increase in a counter. One that has fallen was cleared or is a new connection's, and counts
/// from zero.
fn growth(old: &Value, new: &Value, field: &str) -> f64 {
    let [old, new] = [old, new].map(|row| row[field].as_u64().unwrap_or(0));
    new.checked_sub(old).unwrap_or(new) as f64
}

fn rounded(number: f64) -> Value {
    ((number * 10.0).round() / 10.0).into()
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let interval =
        units::duration(text, Some("s")).filter(|interval| *interval >= SHORTEST_INTERVAL);
    interval.ok_or("give a time of 100ms or more, such as 2s")
}

#[test]
fn a_screen_has_the_rates_between_two_snapshots() {
    let start = Instant::now();
    let snapshot = |seconds: u64| {
        let session = |local, rate: u64| json!({"local": local, "bytes_acked": rate * seconds});
        Snapshot {
            at: start + Duration::from_secs(seconds),
            lcores: vec![json!({
                "cpu": 3, "elapsed_us": 1000 * seconds, "busy_us": 250 * seconds,
                "running_us": 900 * seconds, "rx_frames": 64 * seconds, "rx_bursts": 2 * seconds,
            })],
            ports: vec![json!({"name": "eth0", "rx_bytes": 125_000 * seconds})],
            errors: vec![
                json!({"name": "old", "count": 9}),
                json!({"name": "no_route", "count": 7 * seconds}),
            ],
            sessions: vec![session("idle", 0), session("slow", 10), session("fast", 1000)],
        }
    };
    let text = screen(&snapshot(1), &snapshot(3));
    let words: Vec<_> = text.split_whitespace().collect();
    let has = |run: &[&str]| words.windows(run.len()).any(|window| window == run);
    assert!(has(&["3", "25.0", "65.0", "0.0", "32.0"]), "{text}");
    assert!(has(&["no_route", "-", "-", "7.0", "21"]) && text.contains(&bit_rate(1e6)), "{text}");
    assert!(text.find("fast") < text.find("slow") && has(&["fast"]), "{text}");
    assert!(!has(&["idle"]) && !has(&["old"]), "{text}");
}
