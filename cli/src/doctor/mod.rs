//! `fastsock doctor`: checks whether this machine can run a config. It changes nothing.

mod cpus;
mod devices;
mod findings;
mod firewall;
mod memory;
mod permissions;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use fastsock_runtime::config;

use crate::exit::FAILED;
use crate::{output, shim};
pub(crate) use devices::describe as describe_card;
use findings::Findings;

pub(crate) fn doctor(file: Option<&Path>) -> Result<ExitCode> {
    shim::reexec_without_shim()?;
    let config = file.map_or_else(|| Ok(config::lab()), config::load)?;
    let mut findings = Findings::default();
    memory::examine(&config.stack, &mut findings);
    devices::examine(&config.stack, &mut findings);
    if file.is_none() {
        devices::list_cards(&mut findings);
    }
    firewall::examine(&config.stack, &mut findings);
    cpus::examine(&config.stack, &mut findings);
    permissions::examine(&config, &mut findings);

    let subject = file.map_or("the lab".into(), |file| file.display().to_string());
    output::print(&findings.text(&subject))?;
    Ok(if findings.has_problem() { ExitCode::from(FAILED) } else { ExitCode::SUCCESS })
}
