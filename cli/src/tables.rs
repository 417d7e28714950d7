//! `fastsock route` and `fastsock acl`. The daemon reads the text, since only it knows the ports.

use std::io::{BufRead, BufReader, Read};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, Subcommand};
use fastsock_stack::lines::Refusal;
use fastsock_stack::routing::{Changed, RouteReport};
use serde::de::DeserializeOwned;

use crate::control::{self, LONGEST_FILE, Order};
use crate::output;

/// How many addresses one request looks up.
const LOOKUPS: usize = 10_000;
const STDIN: &str = "-";

#[derive(Args)]
pub struct Arguments<A: Subcommand> {
    /// Whose table [default: the first host's]
    #[arg(long, global = true)]
    host: Option<String>,
    #[command(subcommand)]
    action: A,
}

#[derive(Subcommand)]
pub enum RouteAction {
    /// Add or replace one route
    Add {
        /// `PREFIX [via] HOP...`, `blackhole PREFIX`, or any other line that `load` reads
        #[arg(required = true)]
        route: Vec<String>,
        /// The next hop, if the route names none
        #[arg(long, value_name = "HOP")]
        via: Vec<String>,
    },
    /// Withdraw one route, or with `-` all that standard input lists
    Del {
        #[arg(required = true, value_name = "PREFIX")]
        route: Vec<String>,
    },
    /// Add or replace all the routes in a file, or none if a line is bad
    Load {
        /// Lines of `PREFIX [via] HOP`, or the output of `ip route`; `-` is standard input
        file: PathBuf,
        /// The next hop for bare prefixes. Repeat it for the other IP version, or to share flows
        #[arg(long, value_name = "HOP")]
        via: Vec<String>,
    },
    /// Print `ADDRESS PREFIX HOP` or `ADDRESS none` for each address
    Get {
        /// `-` reads them from standard input
        #[arg(required = true)]
        addresses: Vec<String>,
    },
}

#[derive(Subcommand)]
pub enum AclAction {
    /// Replace the ACL at once, or not at all if a line is bad
    Load {
        /// Lines such as `deny tcp from 198.19.0.0/16 to any port 22`, or ClassBench's; `-` is
        /// standard input
        file: PathBuf,
    },
    /// Remove the ACL
    Clear,
}

pub fn route(Arguments { host, action }: Arguments<RouteAction>) -> Result<()> {
    let host = host.as_deref();
    let (order, file, verb) = match &action {
        RouteAction::Get { addresses } => return get(host, addresses),
        RouteAction::Add { route, via } => {
            (Order::AddRoutes { text: route.join(" "), via: via.join(" ") }, None, "")
        }
        RouteAction::Load { file, via } => {
            (Order::AddRoutes { text: read(file)?, via: via.join(" ") }, Some(&**file), "loaded")
        }
        RouteAction::Del { route } if route == &[STDIN] => {
            let file = Path::new(STDIN);
            (Order::WithdrawRoutes { text: read(file)? }, Some(file), "withdrew")
        }
        RouteAction::Del { route } => (Order::WithdrawRoutes { text: route.join(" ") }, None, ""),
    };
    let Changed { routes, skipped } = ask(host, order, file)?;
    if file.is_none() {
        let reason =
            "that route belongs to a machine's own ports or tables, so nothing was changed";
        return if skipped == 0 { Ok(()) } else { Err(anyhow!(reason)) };
    }
    let mut summary = format!("{verb} {}", counted(routes, "route"));
    if skipped > 0 {
        summary += &format!(", and skipped {skipped} for a machine's own ports or other tables");
    }
    output::print(&(summary + "\n"))
}

pub fn acl(Arguments { host, action }: Arguments<AclAction>) -> Result<()> {
    match action {
        AclAction::Load { file } => {
            let rules = ask(host.as_deref(), Order::LoadAcl { text: read(&file)? }, Some(&file))?;
            output::print(&format!("loaded {}\n", counted(rules, "rule")))
        }
        AclAction::Clear => ask(host.as_deref(), Order::ClearAcl, None),
    }
}

fn get(host: Option<&str>, words: &[String]) -> Result<()> {
    if words != [STDIN] {
        let addresses = words.iter().map(|word| address(word)).collect::<Result<Vec<_>>>()?;
        return addresses.chunks(LOOKUPS).try_for_each(|some| print_routes(host, some).map(drop));
    }
    let (mut input, mut waiting) =
        (BufReader::with_capacity(1 << 16, std::io::stdin()), Vec::new());
    for number in 1.. {
        let mut line = Vec::new();
        let has_ended = input.by_ref().take(1 << 10).read_until(b'\n', &mut line)? == 0;
        let line = String::from_utf8_lossy(&line);
        let line = line.trim_start_matches('\u{feff}').split('#').next().unwrap_or("").trim();
        let parsed = Some(line).filter(|line| !line.is_empty()).map(address).transpose();
        waiting.extend(parsed.iter().flatten());
        // Whoever waits for an answer before writing more gets it.
        if parsed.is_err() || input.buffer().is_empty() || waiting.len() == LOOKUPS {
            let is_read = print_routes(host, &std::mem::take(&mut waiting))?;
            if has_ended || !is_read {
                break;
            }
        }
        parsed.with_context(|| format!("line {number}"))?;
    }
    Ok(())
}

/// Returns whether anyone still reads.
fn print_routes(host: Option<&str>, addresses: &[IpAddr]) -> Result<bool> {
    let routes: Vec<Option<RouteReport>> = ask(host, Order::GetRoutes(addresses.to_vec()), None)?;
    let lines = addresses.iter().zip(routes).map(|(address, route)| match route {
        Some(route) => format!("{address} {} {}\n", route.prefix, route.via.join(",")),
        None => format!("{address} none\n"),
    });
    output::print_part(&lines.collect::<String>())
}

fn address(word: &str) -> Result<IpAddr> {
    word.parse().map_err(|_| anyhow!("{word:?} is not an address such as 198.19.0.1"))
}

/// A refusal names its line of `file`.
fn ask<T: DeserializeOwned>(host: Option<&str>, order: Order, file: Option<&Path>) -> Result<T> {
    control::order(host, order)?.or_else(|Refusal { line, reason }| match (file.map(name), line) {
        (Some(name), Some(line)) => bail!("{name}: line {line}: {reason}. Nothing was changed"),
        (Some(name), None) => bail!("{name}: {reason}. Nothing was changed"),
        (None, _) => bail!(reason),
    })
}

fn read(file: &Path) -> Result<String> {
    let (name, mut bytes) = (name(file), Vec::new());
    let path = if file == STDIN { None } else { Some(std::fs::File::open(file)) };
    let source: Box<dyn Read> = match path {
        Some(opened) => Box::new(opened.with_context(|| format!("cannot read {name}"))?),
        None => Box::new(std::io::stdin()),
    };
    source.take(LONGEST_FILE + 1).read_to_end(&mut bytes).context(format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= LONGEST_FILE, "{name} is over 512 MiB: load it in parts");
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.with_context(|| format!("{name} is not UTF-8 text: unpack it, or save it as that"))
}

fn name(file: &Path) -> String {
    if file == STDIN { "standard input".to_owned() } else { file.display().to_string() }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
