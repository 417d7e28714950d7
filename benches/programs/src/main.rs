//! Benchmark programs for the embedded stack. A process can start a stack only once, so each run of
//! a benchmark is a new process.

mod crowd;
mod exchanges;
mod flood;
mod lab;
mod linux;
mod meeting;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser};

use lab::Lab;

/// The number of exchanges in flight. Over TCP, each has a connection of its own.
const IN_FLIGHT: usize = 100;
const MESSAGE: usize = 64;
/// Ethernet with its FCS, IPv4 and UDP.
const UDP_OVERHEAD: usize = 18 + 20 + 8;
/// After this warm-up, smoltcp has touched all of its rings, and new connections' first timers have
/// fired.
const WARM_UP: Duration = Duration::from_millis(1500);

#[derive(Parser)]
enum Role {
    /// Echoes, on Linux
    Serve(Transport),
    /// Prints the rate of echoes: with --lcores on an embedded lab, or else from `serve`
    Exchange {
        #[command(flatten)]
        lab: Lab,
        #[command(flatten)]
        transport: Transport,
        /// Silent connections to hold meanwhile
        #[arg(long, default_value_t = 0)]
        idle: usize,
        /// Once connected, wait for a second program that was given this folder
        #[arg(long, value_name = "FOLDER", requires = "lcores", conflicts_with = "udp")]
        meet: Option<PathBuf>,
        #[arg(long, default_value_t = 2)]
        seconds: u64,
    },
    /// Prints what it takes to establish connections and hold them
    Crowd {
        #[command(flatten)]
        lab: Lab,
        count: usize,
    },
    /// Prints how real connections fare, with ten forged SYNs before each
    Flood {
        #[command(flatten)]
        lab: Lab,
        count: usize,
    },
}

#[derive(Args)]
struct Transport {
    /// UDP in frames of this size, in place of TCP
    #[arg(long, value_parser = clap::value_parser!(u16).range(64..=1518))]
    udp: Option<u16>,
}

impl Transport {
    fn datagram(&self) -> Option<usize> {
        self.udp.map(|frame| usize::from(frame) - UDP_OVERHEAD)
    }
}

fn main() -> io::Result<()> {
    match Role::parse() {
        Role::Serve(Transport { udp: None }) => linux::serve_tcp()?,
        Role::Serve(Transport { udp: Some(_) }) => linux::serve_udp()?,
        Role::Exchange { lab, transport, idle, meet, seconds } => {
            let span = Duration::from_secs(seconds);
            let rate = match (lab.is_wanted(), transport.datagram()) {
                (true, None) => exchanges::over_tcp(&lab, idle, meet, span),
                (true, Some(length)) => exchanges::over_udp(&lab, length, span),
                (false, None) => linux::over_tcp(span),
                (false, Some(length)) => linux::over_udp(length, span),
            };
            println!("{:.0} exchanges/s", rate?);
        }
        Role::Crowd { lab, count } => println!("{}", crowd::measure(&lab, count)?),
        Role::Flood { lab, count } => println!("{}", flood::measure(&lab, count)?),
    }
    Ok(())
}

/// The rate at which `step` counts things during `span`, once warm.
fn rate_of(span: Duration, mut step: impl FnMut() -> io::Result<usize>) -> io::Result<f64> {
    let mut run_for = |span| {
        let (start, mut count) = (std::time::Instant::now(), 0);
        while start.elapsed() < span {
            count += step()?;
        }
        Ok(count as f64 / start.elapsed().as_secs_f64())
    };
    run_for(WARM_UP).and_then(|_| run_for(span))
}

fn resident_bytes() -> io::Result<u64> {
    let pages = std::fs::read_to_string("/proc/self/statm")?;
    let pages = pages.split(' ').nth(1).and_then(|pages| pages.parse::<u64>().ok());
    Ok(pages.ok_or(io::ErrorKind::InvalidData)? * 4096)
}
