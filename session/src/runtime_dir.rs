//! Where a daemon keeps its sockets, and where programs look for them.

use std::path::PathBuf;
use std::sync::OnceLock;

use crate::seccomp;

/// The socket in the runtime folder on which programs attach.
pub const APPS_SOCKET: &str = "apps.sock";
/// The socket on which programs reattach after the daemon restarts. Anyone may connect to it, since
/// a program may have dropped its privileges; the reattach credential decides who gets in.
pub const RETURN_SOCKET: &str = "return.sock";

/// The runtime folder of root, and so of the system service.
pub const SYSTEM_DIR: &str = "/run/fastsock";

/// The folder that a daemon started by this user serves.
pub fn own() -> PathBuf {
    from_environment().unwrap_or_else(default_for_user)
}

/// The folders in which to look for a daemon, in order.
pub fn candidates() -> Vec<PathBuf> {
    let mut folders = from_environment()
        .map_or_else(|| vec![default_for_user(), SYSTEM_DIR.into()], |dir| vec![dir]);
    folders.dedup();
    folders
}

/// Whether a daemon run by `uid` may serve this process. Anyone can make a folder in `/tmp`, so
/// another user's daemon is trusted only if `FASTSOCK_DIR` names its folder.
pub fn trusts(uid: u32) -> bool {
    uid == 0 || uid == user() || from_environment().is_some()
}

/// Reads `FASTSOCK_DIR` now, before the program changes its environment or its working folder.
pub fn remember() {
    from_environment();
}

/// The effective uid. If a seccomp filter forbids asking, only root's daemon is looked for and trusted.
fn user() -> u32 {
    if seccomp::allows(&[libc::SYS_geteuid]) { rustix::process::geteuid().as_raw() } else { 0 }
}

fn from_environment() -> Option<PathBuf> {
    static CHOSEN: OnceLock<Option<PathBuf>> = OnceLock::new();
    CHOSEN.get_or_init(|| std::path::absolute(std::env::var_os("FASTSOCK_DIR")?).ok()).clone()
}

// This avoids `XDG_RUNTIME_DIR`: cron, sudo and ssh disagree about it, so programs started by one
// would not find a daemon started by another.
fn default_for_user() -> PathBuf {
    match user() {
        0 => SYSTEM_DIR.into(),
        uid => format!("/tmp/fastsock-{uid}").into(),
    }
}
