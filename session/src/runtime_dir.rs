//! Where a daemon keeps its sockets, and where programs look for them.

use std::path::PathBuf;
use std::sync::OnceLock;

/// The socket in the runtime folder on which programs attach.
pub const APPS_SOCKET: &str = "apps.sock";
/// Where they return after a restart. Anyone may knock, since they may have dropped their rights.
pub const RETURN_SOCKET: &str = "return.sock";

/// Root's, and so the service's.
pub const SYSTEM_DIR: &str = "/run/fastsock";

/// The folder that a daemon started by this user serves.
pub fn own() -> PathBuf {
    chosen().unwrap_or_else(users)
}

/// The folders in which to look for a daemon, in order.
pub fn candidates() -> Vec<PathBuf> {
    let mut folders = chosen().map_or_else(|| vec![users(), SYSTEM_DIR.into()], |dir| vec![dir]);
    folders.dedup();
    folders
}

/// Whether a daemon run by `uid` may serve this process. Anyone can make a folder in `/tmp`, so
/// a stranger's daemon counts only where the user named its folder.
pub fn trusts(uid: u32) -> bool {
    uid == 0 || uid == rustix::process::geteuid().as_raw() || chosen().is_some()
}

/// Fixes the choice now, before the program changes its environment or its working folder.
pub fn remember() {
    chosen();
}

fn chosen() -> Option<PathBuf> {
    static CHOSEN: OnceLock<Option<PathBuf>> = OnceLock::new();
    CHOSEN.get_or_init(|| std::path::absolute(std::env::var_os("FASTSOCK_DIR")?).ok()).clone()
}

// Not `XDG_RUNTIME_DIR`: cron, sudo and ssh disagree about it, and would not find each other.
fn users() -> PathBuf {
    match rustix::process::geteuid().as_raw() {
        0 => SYSTEM_DIR.into(),
        uid => format!("/tmp/fastsock-{uid}").into(),
    }
}
