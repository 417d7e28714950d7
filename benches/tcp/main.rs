//! `make bench-tcp`: the default and each engine beside Linux on impaired paths, as
//! `docs/tcp.md` has them.

mod iperf3;
mod tables;
mod tail;

use clap::{Parser, ValueEnum};
use fastsock_compare::{Rotation, interleave, median};
use fastsock_report::markdown;
use fastsock_tests::{Ends, Path, Shell};

/// The cable's rate. It is low enough for Linux to fill, although each of its frames crosses two
/// taps.
const RATE: &str = "400M";

#[derive(Clone, Copy, ValueEnum)]
enum Table {
    /// Random loss and a short queue, with no added delay
    Near,
    /// The same at 10 ms
    Far,
    /// BBR beside CUBIC, under loss and behind a deep queue
    Bbr,
    /// One flow and 16, at 10 ms
    Flows,
    /// Buffer sizes, through a short queue
    Buffers,
    /// One of our flows and one of Linux's in one queue
    Sharing,
    /// The end of a transfer is lost
    Tail,
    /// A clean 10G cable
    LineRate,
}

#[derive(Parser)]
#[command(name = "make bench-tcp", about = "Compares the TCP engines with Linux; prints Markdown")]
struct Arguments {
    /// By default, all
    tables: Vec<Table>,
    /// Make each run this many times as long, for figures that chance moves less
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=10))]
    stretch: u64,
    /// Each figure is the median of this many runs, for which the stacks take turns
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=99))]
    runs: u64,
}

/// How long and how often to measure.
#[derive(Clone, Copy)]
struct Effort {
    stretch: u64,
    runs: u64,
}

impl Effort {
    /// For each candidate, the median of each figure that a run gives.
    fn medians<T: Copy, const N: usize, const F: usize>(
        self,
        candidates: [T; N],
        run: impl Fn(T) -> [f64; F],
    ) -> [[f64; F]; N] {
        let runs = interleave(&candidates, self.runs, Rotation::EachRound, |&it| run(it));
        let median_of =
            |index: usize, at: usize| median(runs[index].iter().map(|it| it[at]).collect());
        std::array::from_fn(|index| std::array::from_fn(|at| median_of(index, at)))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum TcpStack {
    Linux,
    Auto,
    Native,
    Smoltcp,
}

impl TcpStack {
    const ALL: [Self; 4] = [Self::Linux, Self::Auto, Self::Native, Self::Smoltcp];

    fn engine(self) -> &'static str {
        match self {
            Self::Linux | Self::Auto => "auto",
            Self::Native => "native",
            Self::Smoltcp => "smoltcp",
        }
    }

    /// A new path. The daemon has CPU 0, and all programs CPU 1.
    fn path(self, conditions: Conditions) -> Path {
        let Conditions { round_trip_ms, loss_percent, queue, seed } = conditions;
        let delay = round_trip_ms * 500;
        let cable = format!(
            "rate = '{RATE}'\ndelay = '{delay}us'\nloss = '{loss_percent}%'\nqueue = {queue}"
        );
        let cable = cable + &seed.map_or(String::new(), |seed| format!("\nseed = {seed}"));
        let mut path = Path::new(&Shell::isolated().with("taskset -c 0"), self.engine(), &cable);
        for ends in [&mut path.stack, &mut path.linux] {
            ends.client.pin(1);
            ends.server.pin(1);
        }
        path
    }

    fn ends(self, path: &Path) -> &Ends {
        if self == Self::Linux { &path.linux } else { &path.stack }
    }
}

#[derive(Clone, Copy)]
struct Conditions {
    round_trip_ms: u64,
    /// The loss in each direction.
    loss_percent: f64,
    /// The length of the cable's queue, in packets.
    queue: u32,
    /// Decides which packets are lost, or `None` for chance.
    seed: Option<u64>,
}

impl Conditions {
    fn lossy(round_trip_ms: u64, loss_percent: f64) -> Self {
        Self { round_trip_ms, loss_percent, queue: 1000, seed: None }
    }

    fn queued(round_trip_ms: u64, queue: u32) -> Self {
        Self { round_trip_ms, loss_percent: 0.0, queue, seed: None }
    }
}

impl std::fmt::Display for Conditions {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.loss_percent {
            0.0 => write!(formatter, "{} ms, queue of {}", self.round_trip_ms, self.queue),
            loss => write!(formatter, "{} ms, {loss}% loss", self.round_trip_ms),
        }
    }
}

fn heading(columns: &[&str]) {
    println!("\n{}", markdown::heading(columns));
}

fn main() {
    let Arguments { tables, stretch, runs } = Arguments::parse();
    let effort = Effort { stretch, runs };
    for table in if tables.is_empty() { Table::value_variants() } else { &tables } {
        match table {
            Table::Near => tables::goodput(effort, 0, [2; 4]),
            // Losses are few and far between, so it takes long to see enough of them.
            Table::Far => tables::goodput(effort, 10, [30, 15, 6, 3]),
            Table::Bbr => tables::bbr(effort),
            Table::Flows => tables::flows(effort),
            Table::Buffers => tables::buffers(effort),
            Table::Sharing => tables::sharing(effort),
            Table::Tail => tail::table(),
            Table::LineRate => tables::line_rate(effort),
        }
    }
}
