//! `fastsock selftest`: checks two ports that a cable joins, set up as the daemon would set them up.
//!
//! A check *fails* if frames are lost or damaged, and *warns* if the daemon would only be slower.

mod link;
mod loss;
mod offloads;
mod path;
mod probe;
mod queues;
pub(crate) mod report;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastsock_dpdk::{Eal, PortDrops};
use fastsock_input::units;
use fastsock_report::files;
use fastsock_report::result::{Header, ResultFile};
use fastsock_runtime::config::{self, StackConfig};
use fastsock_runtime::control::{PortOpener, dpdk_version};
use rustix::thread::sched_getcpu;

use crate::exit::{FAILED, exit_on_panic};
use crate::signals::Signals;
use crate::{delivery, output, shim};
use path::{End, Path};
use probe::Version::{Ipv4, Ipv6};
use report::{Check, Finding, PortFacts, SelftestResult, Verdict};

const LONGEST_TIME: Duration = Duration::from_secs(600);
const LINK_POLL: Duration = Duration::from_millis(20);
const LINK: &str = "link";

type Examine = fn(&mut Path) -> Finding;

/// Each relies on the link, and those after `mtu` use the largest packet that it got through.
const CHECKS: [(&str, Examine); 14] = [
    (LINK, link::link),
    ("mtu", link::mtu),
    ("multicast", link::multicast),
    ("rx-checksum-ipv4", |path| offloads::rx_checksum(path, Ipv4)),
    ("rx-checksum-ipv6", |path| offloads::rx_checksum(path, Ipv6)),
    ("tx-checksum-ipv4", |path| offloads::tx_checksum(path, Ipv4)),
    ("tx-checksum-ipv6", |path| offloads::tx_checksum(path, Ipv6)),
    ("rss-ipv4", |path| queues::rss(path, Ipv4)),
    ("rss-ipv6", |path| queues::rss(path, Ipv6)),
    ("interrupts", queues::interrupts),
    ("loss-small", loss::small_frames),
    ("loss-large", loss::large_frames),
    // Last, because a card that mishandles TSO may stop sending altogether.
    ("tso-ipv4", |path| offloads::tso(path, Ipv4)),
    ("tso-ipv6", |path| offloads::tso(path, Ipv6)),
];

#[derive(clap::Args)]
pub(crate) struct Selftest {
    /// A config with two ports, which a cable joins
    config: PathBuf,
    /// Where to save the report. An earlier one is kept as FILE.~N~
    #[arg(short, long, value_name = "FILE", default_value = "fastsock-selftest.json")]
    output: PathBuf,
    /// How long to send at full rate, for each of two frame sizes in each direction
    #[arg(short = 't', long, value_name = "TIME", default_value = "5s", value_parser = time)]
    duration: Duration,
    /// How long to wait for the link. Each later frame is given a tenth of this
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = time)]
    timeout: Duration,
    /// Print the report in place of the findings
    #[arg(long)]
    json: bool,
}

fn time(text: &str) -> Result<Duration, &'static str> {
    let time = units::duration(text, Some("s")).filter(|it| !it.is_zero() && *it <= LONGEST_TIME);
    time.ok_or("give a time above 0 and up to 600s, such as 5 or 500ms")
}

pub(crate) fn selftest(arguments: &Selftest) -> Result<ExitCode> {
    shim::reexec_without_shim()?;
    exit_on_panic();
    files::check_writable(&arguments.output, [arguments.config.as_path()])?;
    let config = config::load(&arguments.config)?;
    let signals = Signals::catch()?;
    let header = Header::new(report::KIND, "Self-test");
    let (eal, mut ends) = open(&config.stack)?;
    await_links(&ends, arguments.timeout, &signals);

    let cpu = config.stack.cpus.first().copied().unwrap_or_else(sched_getcpu);
    let mut checks: Vec<Check> = Vec::new();
    for (name, examine) in CHECKS {
        for _direction in 0..2 {
            let is_cut = checks.iter().any(|it| it.name == LINK && it.has_failed());
            if !signals.is_caught() && (name == LINK || !is_cut) {
                let check = run(name, examine, &mut ends, (eal, cpu), arguments)?;
                if !arguments.json {
                    output::print(&check.text())?;
                }
                checks.push(check);
            }
            ends.swap(0, 1);
        }
    }

    let body = SelftestResult {
        interrupted: signals.is_caught(),
        dpdk: dpdk_version(),
        hugepages: eal.uses_hugepages(),
        ports: ends.iter().map(PortFacts::of).collect(),
        checks,
        config: config.text,
    };
    drop(ends);
    let file = ResultFile { header, body };
    delivery::report_backup(file.save(&arguments.output)?);
    let (summary, saved) = (file.body.summary(), arguments.output.display());
    let text = format!("\n{summary} The report is in {saved}.\n");
    output::print(&if arguments.json { file.to_json() } else { text })?;
    signals.reraise()?;
    let has_failed = file.body.checks.iter().any(Check::has_failed);
    Ok(if has_failed { ExitCode::from(FAILED) } else { ExitCode::SUCCESS })
}

fn open(config: &StackConfig) -> Result<(Eal, [End; 2])> {
    ensure!(
        config.ports().all(|port| port.vlan.is_none() && port.tap.is_none()),
        "selftest uses the ports as they are: leave out `vlan` and `tap`"
    );
    let hosts = config.hosts.iter();
    let ports: Vec<_> = hosts.flat_map(|it| it.ports.iter().map(move |port| (it, port))).collect();
    ensure!(
        ports.len() == 2,
        "the config has {}: give it just two, and join them with a cable",
        output::counted(ports.len(), "port")
    );
    let mut opener = PortOpener::new(config, 1)?;
    let [first, second] = [ports[0], ports[1]].map(|(host, spec)| {
        let host = if config.hosts.len() > 1 { format!("{}/", host.name) } else { String::new() };
        End::new(host + &spec.name, spec, opener.open_for_stack(config, spec)?, opener.pool)
    });
    Ok((opener.eal, [first?, second?]))
}

fn await_links(ends: &[End; 2], timeout: Duration, signals: &Signals) {
    let started = Instant::now();
    while !ends.iter().all(|end| end.port.link_up())
        && started.elapsed() < timeout
        && !signals.is_caught()
    {
        std::thread::sleep(LINK_POLL);
        ends.iter().for_each(|end| end.port.refresh_link());
    }
}

/// Runs a check from the first end to the second, on an lcore. This thread reads the ports'
/// statistics, which an lcore must not.
fn run(
    name: &str,
    examine: Examine,
    [from, to]: &mut [End; 2],
    (eal, cpu): (Eal, usize),
    arguments: &Selftest,
) -> Result<Check> {
    let before = (from.port.drops(), to.port.drops());
    let mut path = Path { from, to, timeout: arguments.timeout, duration: arguments.duration };
    let mut finding = std::thread::scope(|scope| {
        let lcore = scope.spawn(|| eal.become_lcore(cpu).map(|_lcore| examine(&mut path)));
        lcore.join().expect("a panic ends the process")
    })?;
    if finding.verdict == Verdict::Failed {
        finding.detail += &new_drops(from, before.0);
        finding.detail += &new_drops(to, before.1);
    }
    Ok(Check { name: name.to_owned(), from: from.name.clone(), to: to.name.clone(), finding })
}

fn new_drops(end: &End, before: PortDrops) -> String {
    let counts = report::drop_counts(end.port.drops()).into_iter().zip(report::drop_counts(before));
    let risen = counts.filter(|((_, now), (_, before))| now > before);
    risen
        .map(|((name, now), (_, before))| format!("; {} counts {} {name}", end.name, now - before))
        .collect()
}
