//! Runs the built product and real programs, each test in network namespaces of its own.
//!
//! ```text
//! let stand = Stand::lab();
//! let _server = stand.server.serve("iperf3 -s", 5201);
//! stand.client.run(&format!("iperf3 -c {SERVER} -n 16M"));
//! stand.assert_carried(1 << 20);
//! ```
//!
//! Whatever goes wrong panics, and a test that panics prints what its programs wrote.

mod build;
mod daemon;
mod internet;
mod namespace;
mod nginx;
mod path;
mod process;
mod router;
mod shell;
mod stand;
mod wrk;

use std::time::{Duration, Instant};

pub use build::build_folder;
pub use daemon::{Daemon, engine};
pub use internet::{address_in, internet_table};
pub use nginx::Nginx;
pub use nix::sys::signal::Signal;
pub use path::{Ends, Path};
pub use process::{Outcome, Pid, Process};
pub use router::Router;
pub use shell::Shell;
pub use stand::{CLIENT, Host, KernelLink, SERVER, SERVER6, Side, Stand};
pub use wrk::{Load, WrkReport};

/// Only a hang reaches this: no test measures speed.
const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    wait_within(PATIENCE, what, condition);
}

#[track_caller]
fn wait_within(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < limit, "waited {limit:?} in vain until {what}");
        std::thread::sleep((start.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Other users are root only inside their namespaces, and have no second uid there.
pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// The number that follows the first `label` in `text`.
#[track_caller]
pub fn number_after(label: &str, text: &str) -> f64 {
    let (_, rest) = text.split_once(label).unwrap_or_else(|| panic!("no {label:?} in:\n{text}"));
    let digits = rest.trim_start().split(|c: char| !c.is_ascii_digit() && c != '.').next();
    digits.and_then(|digits| digits.parse().ok()).unwrap_or_else(|| panic!("{label}{rest}"))
}
