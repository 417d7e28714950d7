//! `fastsock route` and `fastsock acl`. The daemon reads the text, since only it knows the ports.

use std::io::{BufRead, BufReader, Read};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, Subcommand};
use fastsock_input::text_file::{LONGEST_FILE, read_file, read_text};
use fastsock_protocols::acl::{Direction, Loaded, Scope};
use fastsock_protocols::route::{Changed, RouteReport};
use fastsock_protocols::util::lines::Refusal;
use fastsock_runtime::config::HostSpec;
use serde::de::DeserializeOwned;

use crate::control::{self, HostCommand};
use crate::output::{self, counted};

/// How many addresses one request looks up.
const LOOKUPS: usize = 10_000;
const STDIN: &str = "-";

#[derive(Args)]
pub(crate) struct Arguments<A: Subcommand> {
    /// Whose table [default: the first host's]
    #[arg(long, global = true)]
    host: Option<String>,
    #[command(subcommand)]
    action: A,
}

#[derive(Subcommand)]
pub(crate) enum RouteAction {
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
pub(crate) enum AclAction {
    /// Replace an ACL at once, or not at all if a line is bad
    Load {
        /// Lines such as `deny tcp from 198.19.0.0/16 to any port 22`, or ClassBench's; `-` is
        /// standard input
        file: PathBuf,
        #[command(flatten)]
        which: WhichAcl,
    },
    /// Remove an ACL
    Clear {
        #[command(flatten)]
        which: WhichAcl,
    },
}

#[derive(Args)]
pub(crate) struct WhichAcl {
    /// The ACL of this port alone, rather than the one for all the host's ports
    #[arg(long)]
    pub port: Option<String>,
    /// The ACL for what comes `in`, as by default, or for what goes `out`
    #[arg(long, value_parser = |name: &str| Direction::named(name).ok_or("it must be in or out"))]
    pub direction: Option<Direction>,
}

impl WhichAcl {
    pub(crate) fn scope(&self) -> Scope {
        Scope { port: self.port.clone(), direction: self.direction.unwrap_or_default() }
    }
}

pub(crate) fn route(Arguments { host, action }: Arguments<RouteAction>) -> Result<()> {
    let host = host.as_deref();
    let (command, file, verb) = match &action {
        RouteAction::Get { addresses } => return get(host, addresses),
        RouteAction::Add { route, via } => {
            (HostCommand::AddRoutes { text: route.join(" "), via: via.join(" ") }, None, "")
        }
        RouteAction::Load { file, via } => (
            HostCommand::AddRoutes { text: read(file)?, via: via.join(" ") },
            Some(&**file),
            "loaded",
        ),
        RouteAction::Del { route } if route == &[STDIN] => {
            let file = Path::new(STDIN);
            (HostCommand::WithdrawRoutes { text: read(file)? }, Some(file), "withdrew")
        }
        RouteAction::Del { route } => {
            (HostCommand::WithdrawRoutes { text: route.join(" ") }, None, "")
        }
    };
    let Changed { routes, skipped, dead } = ask(host, command, file)?;
    if file.is_none() {
        let reason = "that route belongs to a machine's own ports or tables";
        ensure!(skipped == 0, "{reason}, so nothing was changed");
        ensure!(routes > 0, "that route has only `dead` next hops, so nothing was changed");
        return Ok(());
    }
    let mut summary = format!("{verb} {}", counted(routes, "route"));
    if skipped > 0 {
        summary += &format!(", and skipped {skipped} for a machine's own ports or other tables");
    }
    if dead > 0 {
        summary += &format!(", and left out {}", counted(dead, "dead next hop"));
    }
    output::print(&(summary + "\n"))
}

pub(crate) fn acl(Arguments { host, action }: Arguments<AclAction>) -> Result<()> {
    let host = host.as_deref();
    match action {
        AclAction::Load { file, which } => {
            let (scope, text) = (which.scope(), Some(read(&file)?));
            let loaded: Loaded = ask(host, HostCommand::SetAcl { scope, text }, Some(&file))?;
            acl_warnings(loaded).for_each(|warning| output::tell(&format!("fastsock: {warning}")));
            output::print(&format!("loaded {}\n", counted(loaded.rules, "rule")))
        }
        AclAction::Clear { which } => {
            ask::<()>(host, HostCommand::SetAcl { scope: which.scope(), text: None }, None)?;
            for scope in ask::<Vec<Scope>>(host, HostCommand::ListAcls, None)? {
                output::tell(&format!("fastsock: the host keeps its ACL for {scope}"));
            }
            Ok(())
        }
    }
}

/// Warnings about an ACL that may not do what its writer expects.
fn acl_warnings(loaded: Loaded) -> impl Iterator<Item = String> {
    let Loaded { has_implicit_deny, has_idle_permits, unknown_masks, .. } = loaded;
    let implicit =
        "the list only permits, so all else is denied: end it with `permit` to pass that";
    let idle = "a packet that matches no rule passes, so a `permit` after the last `deny` changes \
                nothing: end the list with `deny` to drop the rest";
    let masks = format!(
        "the flags of {} are not TCP's in the high byte, and are ignored: more is denied than they say",
        counted(unknown_masks, "`deny` rule")
    );
    let all = [
        (has_implicit_deny, implicit.to_owned()),
        (has_idle_permits, idle.to_owned()),
        (unknown_masks > 0, masks),
    ];
    all.into_iter().filter_map(|(applies, warning)| applies.then_some(warning))
}

/// What the user should know about the ACLs that a config names.
pub(crate) fn config_warnings(hosts: &[HostSpec]) -> impl Iterator<Item = String> {
    let acls = hosts.iter().flat_map(|host| host.acls.iter().map(|acl| (&host.name, acl)));
    acls.flat_map(|(host, (scope, acl))| {
        acl_warnings(acl.loaded).map(move |it| format!("host {host}, ACL for {scope}: {it}"))
    })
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
        // Answer whenever the input runs dry, since the writer may wait for that before it sends
        // more.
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

/// Returns whether standard output still has a reader.
fn print_routes(host: Option<&str>, addresses: &[IpAddr]) -> Result<bool> {
    let routes: Vec<Option<RouteReport>> =
        ask(host, HostCommand::GetRoutes(addresses.to_vec()), None)?;
    let lines = addresses.iter().zip(routes).map(|(address, route)| match route {
        Some(route) => format!("{address} {} {}\n", route.prefix, route.via.join(",")),
        None => format!("{address} none\n"),
    });
    output::print_part(&lines.collect::<String>())
}

fn address(word: &str) -> Result<IpAddr> {
    word.parse().map_err(|_| anyhow!("{word:?} is not an address such as 198.19.0.1"))
}

/// Sends a command. If it is refused, the error names the bad line of `file`.
fn ask<T: DeserializeOwned>(
    host: Option<&str>,
    command: HostCommand,
    file: Option<&Path>,
) -> Result<T> {
    control::run_on_host(host, command)?.or_else(|refusal: Refusal| match file {
        Some(file) => bail!("{}. Nothing was changed", refusal.in_file(&name(file))),
        None => bail!(refusal.reason),
    })
}

fn read(file: &Path) -> Result<String> {
    const REMEDY: &str = "load it in parts";
    Ok(match file == STDIN {
        true => read_text(std::io::stdin(), &name(file), LONGEST_FILE, REMEDY)?,
        false => read_file(file, LONGEST_FILE, REMEDY)?,
    })
}

fn name(file: &Path) -> String {
    if file == STDIN { "standard input".to_owned() } else { file.display().to_string() }
}
