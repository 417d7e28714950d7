//! The runtime folder, the group, and the limit on descriptors.

use fastsock_dpdk::Error;
use fastsock_runtime::config::Config;
use fastsock_session::runtime_dir;
use rustix::process::{Resource, getegid, geteuid, getgroups, getrlimit};

use super::findings::Findings;
use crate::control::Client;
use crate::daemon::folder;

pub(super) fn examine(config: &Config, findings: &mut Findings) {
    examine_folder(findings);
    if let Some(group) = config.group {
        let own = getgroups().unwrap_or_default().into_iter().chain([getegid()]);
        let may_give = geteuid().is_root() || own.map(|it| it.as_raw()).any(|it| it == group);
        let cause = format!("this user is not in `group` (gid {group})");
        let remedy = format!("run `sudo usermod -aG {group} $(id -un)`, and log in again");
        let fault = (!may_give).then(|| Error::new(cause, remedy));
        findings.verdict("group", fault, format!("members of gid {group} may attach programs"));
    }

    let wanted = config.stack.limits.control_connections as u64;
    match getrlimit(Resource::Nofile).maximum.filter(|&most| most < wanted) {
        Some(most) => {
            let cause =
                format!("programs may need {wanted} descriptors, and the daemon has {most}");
            let remedy = format!("run `sudo prlimit --pid $$ --nofile=:{}`", 2 * wanted);
            findings.warning("limits", Error::new(cause, remedy));
        }
        None => findings.ok("limits", format!("the daemon may open {wanted} descriptors")),
    }
}

fn examine_folder(findings: &mut Findings) {
    let path = runtime_dir::own();
    if let Err(refusal) = folder::check(&path) {
        let text = refusal.to_string();
        let (cause, remedy) = text.rsplit_once(": ").unwrap_or((&text, "set FASTSOCK_DIR"));
        findings.problem("folder", Error::new(cause, remedy));
    } else if Client::in_folder(&path).is_some() {
        let cause = format!(
            "a daemon is running in {}, and its pages and CPUs count as taken",
            path.display()
        );
        findings
            .warning("folder", Error::new(cause, "run `fastsock down` before you start another"));
    } else {
        findings.ok("folder", format!("{} is free for a daemon", path.display()));
    }
}
