//! `make bench`: the same unmodified programs over fastsock and over Linux, on the same two CPUs.

mod jobs;
mod stands;

use clap::{Parser, ValueEnum};

use jobs::Job;

#[derive(Parser)]
#[command(name = "make bench", about = "Compares fastsock with Linux; prints a Markdown table")]
struct Arguments {
    /// By default, all
    jobs: Vec<Job>,
    /// The length of each run
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u64).range(1..=50))]
    seconds: u64,
    /// The two take turns this often, and the medians are compared
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..=100))]
    rounds: u64,
}

fn main() {
    let Arguments { jobs, seconds, rounds } = Arguments::parse();
    let jobs = if jobs.is_empty() { Job::value_variants() } else { &jobs };
    println!("| Job | fastsock | Linux | Ratio |\n|---|---|---|---|");
    for job in jobs {
        let (mut ours, mut theirs) = (Runs::default(), Runs::default());
        for _ in 0..rounds {
            ours.add(job.measure(&stands::fastsock(), seconds));
            if job.has_peer() {
                theirs.add(job.measure(&stands::linux(), seconds));
            }
        }
        let ratio = ours.median().zip(theirs.median()).map(|(a, b)| format!("{:.2}", a / b));
        println!("| {} | {ours} | {theirs} | {} |", job.title(), ratio.unwrap_or_default());
    }
}

/// Figures in rising order.
#[derive(Default)]
struct Runs(Vec<f64>);

impl Runs {
    fn add(&mut self, figure: f64) {
        self.0.push(figure);
        self.0.sort_by(f64::total_cmp);
    }

    fn median(&self) -> Option<f64> {
        let upper = self.0.get(self.0.len() / 2)?;
        Some(upper.midpoint(self.0[(self.0.len() - 1) / 2]))
    }
}

impl std::fmt::Display for Runs {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Some(median) = self.median() else { return Ok(()) };
        let (least, most) = (self.0[0], self.0[self.0.len() - 1]);
        let decimals = if median < 1.0 { 2 } else { 1 };
        write!(formatter, "{median:.decimals$} ({least:.decimals$} to {most:.decimals$})")
    }
}
