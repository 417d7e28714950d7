//! `fastsock set`, in VPP's words, which may be shortened.

use anyhow::{Result, anyhow, bail};
use clap::{Args, Subcommand, ValueEnum};
use fastsock_runtime::config;

use crate::control::{self, HostCommand};

#[derive(Args)]
#[command(infer_subcommands = true)]
pub(crate) struct Set {
    /// Whose port [default: the first host's]
    #[arg(long, global = true)]
    host: Option<String>,
    #[command(subcommand)]
    what: What,
}

#[derive(Subcommand)]
enum What {
    /// Change a port
    #[command(subcommand)]
    Interface(OfInterface),
    /// Change a neighbour, of either IP version
    #[command(subcommand)]
    Ip(OfIp),
}

#[derive(Subcommand)]
enum OfInterface {
    /// Switch a port on or off. One that is down drops every frame
    State { port: String, state: State },
    /// Change its addresses, of either IP version
    #[command(subcommand)]
    Ip(OfInterfaceIp),
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum State {
    Up,
    Down,
}

#[derive(Subcommand)]
enum OfInterfaceIp {
    /// Add or delete an address
    Address {
        /// `PORT ADDRESS/LENGTH`, `del PORT ADDRESS/LENGTH` or `del PORT all`
        #[arg(required = true)]
        words: Vec<String>,
    },
}

#[derive(Subcommand)]
enum OfIp {
    /// Make a neighbour static, or forget it
    Neighbor {
        /// `PORT ADDRESS MAC` or `del PORT ADDRESS`
        #[arg(required = true)]
        words: Vec<String>,
    },
}

pub(crate) fn set(Set { host, what }: Set) -> Result<()> {
    let wanted = match what {
        What::Interface(OfInterface::State { port, state }) => {
            HostCommand::SetUp { port, is_up: state == State::Up }
        }
        What::Interface(OfInterface::Ip(OfInterfaceIp::Address { words })) => address(&words)?,
        What::Ip(OfIp::Neighbor { words }) => neighbor(&words)?,
    };
    control::run_on_host(host.as_deref(), wanted)?.or_else(|refusal| bail!(refusal.reason))
}

fn address(words: &[String]) -> Result<HostCommand> {
    let read = |word| value(word, config::port_address_named);
    Ok(match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["del", port, "all"] => HostCommand::RemoveAddress { port: port.into(), address: None },
        ["del", port, address] => {
            HostCommand::RemoveAddress { port: port.into(), address: Some(read(address)?) }
        }
        [port, address] => HostCommand::AddAddress { port: port.into(), address: read(address)? },
        _ => bail!("give `PORT ADDRESS/LENGTH`, with `del` before it to delete one"),
    })
}

fn neighbor(words: &[String]) -> Result<HostCommand> {
    let (port, address, mac) = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["del", port, address] | ["del", port, address, _] => (port, address, None),
        [port, address, mac] | [port, address, mac, "static"] => {
            (port, address, Some(value(mac, config::mac_named)?))
        }
        _ => bail!("give `PORT ADDRESS MAC`, or `del PORT ADDRESS`"),
    };
    let address = value(address, config::address_named)?;
    Ok(HostCommand::SetNeighbor { port: port.into(), address, mac })
}

fn value<T>(word: &str, named: fn(&str) -> Result<T, &'static str>) -> Result<T> {
    named(word).map_err(|allowed| anyhow!("{word:?} must be {allowed}"))
}
