//! `fastsock show` and `clear`. Their words may be shortened, and VPP's are understood.

mod listing;
mod sessions;
pub(crate) mod text;

use std::net::IpAddr;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, Subcommand, ValueEnum};
use ipnet::IpNet;
use serde_json::Value;

use crate::control::{self, Client, Request, Topic};
use crate::route_acl::WhichAcl;
use crate::{output, table};
use sessions::WhichSessions;

#[derive(Args)]
#[command(infer_subcommands = true)]
pub(crate) struct Show {
    #[command(subcommand)]
    subject: ShowTopic,
    /// Only what is this host's
    #[arg(long, global = true)]
    host: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// Say more, as the word `verbose` does
    #[arg(long, short, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum ShowTopic {
    /// Versions, and where the daemon runs
    Version(Detail),
    /// Ports, with their addresses and traffic
    #[command(alias = "interfaces")]
    Interface {
        /// `address` for the addresses alone, and the names of ports
        words: Vec<String>,
    },
    /// Ports' drivers, links, queues and offloads
    HardwareInterfaces {
        /// The names of ports
        words: Vec<String>,
    },
    /// Sockets, connections and accept queues. Verbose: windows, timeouts, and what has limited them
    #[command(alias = "sessions")]
    Session {
        #[command(flatten)]
        detail: Detail,
        #[command(flatten)]
        which: WhichSessions,
    },
    /// Drops and other faults, by cause. Verbose: those that are zero too
    Errors(Detail),
    /// Attached programs, and how many of their sockets went to the kernel
    Apps,
    /// How busy each lcore is
    Runtime(Detail),
    /// Every route
    #[command(alias = "routes")]
    Route {
        /// Print one host's routes as `route load` reads them, without those of its own subnets
        #[arg(long, conflicts_with = "json")]
        loadable: bool,
    },
    /// Neighbours' Ethernet addresses
    #[command(alias = "neighbors")]
    Neighbor,
    /// The rules of the access control lists, with their hits
    Acl {
        #[command(flatten)]
        which: WhichAcl,
        /// Print one list as `acl load` reads it
        #[arg(long, conflicts_with = "json")]
        loadable: bool,
    },
    /// IPv4's routes or neighbours
    #[command(subcommand, alias = "ip4")]
    Ip(OfFamily),
    /// IPv6's routes or neighbours
    #[command(subcommand)]
    Ip6(OfFamily),
}

#[derive(Args)]
struct Detail {
    /// `verbose`
    #[arg(value_name = "verbose")]
    words: Vec<String>,
}

#[derive(Subcommand)]
enum OfFamily {
    /// Routes
    Fib {
        /// An address or prefix, for the route that it takes; or `summary`, for counts by length
        words: Vec<String>,
    },
    /// Neighbours
    Neighbors {
        /// Only those on these ports
        ports: Vec<String>,
    },
}

#[derive(Args)]
pub(crate) struct Clear {
    /// Whose counters start again from zero, on all hosts. Metrics keep counting
    #[arg(value_parser = ClearTopic::named)]
    what: ClearTopic,
}

#[derive(Clone, Copy, ValueEnum)]
enum ClearTopic {
    Interfaces,
    Errors,
    Runtime,
}

impl ClearTopic {
    fn named(word: &str) -> Result<Self, &'static str> {
        let is_meant = |it: &&Self| {
            it.to_possible_value().is_some_and(|name| is_short_for(word, name.get_name()))
        };
        let found = Self::value_variants().iter().find(is_meant);
        found.copied().ok_or("it must be interfaces, errors or runtime")
    }
}

pub(crate) fn clear(Clear { what }: Clear) -> Result<()> {
    let topic = match what {
        ClearTopic::Interfaces => Topic::Interface,
        ClearTopic::Errors => Topic::Errors,
        ClearTopic::Runtime => Topic::Runtime,
    };
    Client::require()?.ask(&Request::Clear(topic)).map(drop)
}

pub(crate) fn show(show: &Show) -> Result<()> {
    let rows = |topic| show.rows(topic);
    match &show.subject {
        ShowTopic::Version(detail) => {
            let is_verbose = show.is_verbose(detail)?;
            let answer = match Client::find() {
                Ok(Some(daemon)) => daemon.ask(&Request::Show(Topic::Version))?,
                _ => control::version(Value::Null),
            };
            let text = text::version(&answer, is_verbose);
            output::print(&if show.json { format!("{answer:#}\n") } else { text })
        }
        ShowTopic::Interface { words } => {
            let (ports, found) = ports_named(rows(Topic::Interface)?, words, &["addresses"])?;
            show.print(ports, if found { text::addresses } else { text::interfaces })
        }
        ShowTopic::HardwareInterfaces { words } => {
            let details = ["brief", "verbose", "detail"];
            show.print(ports_named(rows(Topic::Interface)?, words, &details)?.0, text::hardware)
        }
        ShowTopic::Session { detail, which } => {
            let is_verbose = show.is_verbose(detail)?;
            let request = Request::Sessions(which.filter(show.host.clone()));
            show.print(Client::require()?.rows(&request)?, |rows| text::sessions(rows, is_verbose))
        }
        ShowTopic::Errors(detail) => {
            let is_verbose = show.is_verbose(detail)?;
            show.print(rows(Topic::Errors)?, |rows| text::errors(rows, is_verbose))
        }
        ShowTopic::Runtime(detail) => {
            show.is_verbose(detail)?;
            show.print(rows(Topic::Runtime)?, text::runtime)
        }
        ShowTopic::Apps => show.print(rows(Topic::Apps)?, text::apps),
        ShowTopic::Neighbor => show.print(rows(Topic::Neighbor)?, text::neighbors),
        ShowTopic::Route { loadable: true } => listing::loadable_routes(&show.hosts()?),
        ShowTopic::Route { .. } => listing::routes(&show.hosts()?, show.json, |_| true),
        ShowTopic::Acl { which, loadable: true } => {
            listing::loadable_rules(&show.hosts()?, &which.scope())
        }
        ShowTopic::Acl { which, .. } => {
            ports_named(rows(Topic::Interface)?, which.port.as_slice(), &[])?;
            listing::rules(&show.hosts()?, which, show.json)
        }
        ShowTopic::Ip(what) => show.of_family(what, false),
        ShowTopic::Ip6(what) => show.of_family(what, true),
    }
}

impl Show {
    fn of_family(&self, what: &OfFamily, ipv6: bool) -> Result<()> {
        let is_of_family = |text: &Value| table::cell(text).contains(':') == ipv6;
        match what {
            OfFamily::Fib { words } => {
                let (hosts, keep) = (self.hosts()?, |row: &Value| is_of_family(&row["prefix"]));
                match without_table(words)? {
                    [] => listing::routes(&hosts, self.json, keep),
                    [word] if is_short_for(word, "summary") => {
                        self.print(listing::route_counts(&hosts, keep)?, listing::count_table)
                    }
                    words => {
                        let rows = listing::routes_to(&hosts, destination(&words.join(" "))?)?;
                        self.print(rows, listing::route_table)
                    }
                }
            }
            OfFamily::Neighbors { ports } => {
                let (ports, _) = ports_named(self.rows(Topic::Interface)?, ports, &[])?;
                let mut rows = self.rows(Topic::Neighbor)?;
                rows.retain(|row| {
                    is_of_family(&row["address"])
                        && ports.iter().any(|it| it["name"] == row["port"])
                });
                self.print(rows, text::neighbors)
            }
        }
    }

    fn rows(&self, topic: Topic) -> Result<Vec<Value>> {
        let mut rows = Client::require()?.rows(&Request::Show(topic))?;
        if let Some(host) = &self.host {
            self.hosts()?;
            rows.retain(|row| row["host"].as_str().is_none_or(|name| name == host));
        }
        Ok(rows)
    }

    fn print(&self, rows: Vec<Value>, text: impl Fn(&[Value]) -> String) -> Result<()> {
        output::print(&if self.json { format!("{:#}\n", Value::from(rows)) } else { text(&rows) })
    }

    /// The host that `--host` names, which must exist, or else all hosts.
    fn hosts(&self) -> Result<Vec<String>> {
        let ports = Client::require()?.rows(&Request::Show(Topic::Interface))?;
        let mut all: Vec<_> = ports.iter().map(|port| table::cell(&port["host"])).collect();
        all.dedup();
        let Some(name) = &self.host else { return Ok(all) };
        ensure!(all.contains(name), "there is no host {name:?}: the hosts are {}", all.join(", "));
        Ok(vec![name.clone()])
    }

    /// Also accepts a level, as in VPP's `verbose 2`.
    fn is_verbose(&self, Detail { words }: &Detail) -> Result<bool> {
        let is_understood = match &words[..] {
            [] => true,
            [word] => is_short_for(word, "verbose"),
            [word, level] => is_short_for(word, "verbose") && level.parse::<u8>().is_ok(),
            _ => false,
        };
        ensure!(is_understood, "only `verbose` can follow that topic, not {:?}", words.join(" "));
        Ok(self.verbose || !words.is_empty())
    }
}

/// Returns the ports that `words` name, or all if they name none, and whether any word was one of
/// `keywords`.
fn ports_named(
    mut ports: Vec<Value>,
    words: &[String],
    keywords: &[&str],
) -> Result<(Vec<Value>, bool)> {
    let is_port = |word: &&String| ports.iter().any(|port| port["name"] == **word);
    let (names, others): (Vec<_>, Vec<_>) = words.iter().partition(is_port);
    for word in &others {
        ensure!(
            keywords.iter().any(|keyword| is_short_for(word, keyword)),
            "there is no port {word:?}: `fastsock show interface` lists them"
        );
    }
    ports.retain(|port| names.is_empty() || names.iter().any(|name| port["name"] == **name));
    Ok((ports, !others.is_empty()))
}

fn is_short_for(word: &str, whole: &str) -> bool {
    !word.is_empty() && whole.starts_with(word)
}

/// Strips VPP's `table 0`, which is the only table that a host has.
fn without_table(words: &[String]) -> Result<&[String]> {
    match words {
        [word, number, rest @ ..] if is_short_for(word, "table") => {
            ensure!(number == "0", "there is no table {number}: each host has one, so use --host");
            Ok(rest)
        }
        _ => Ok(words),
    }
}

fn destination(text: &str) -> Result<IpAddr> {
    let address = text.parse().or_else(|_| text.parse().map(|prefix: IpNet| prefix.addr()));
    address.map_err(|_| anyhow!("{text:?} is neither `summary` nor an address such as 198.19.0.1"))
}
