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
mod routing;
mod shell;
mod stand;
mod waiting;
mod wrk;

pub use build::build_folder;
pub use daemon::{Daemon, engine};
pub use internet::{address_in, internet_table};
pub use namespace::is_root;
pub use nginx::Nginx;
pub use nix::sys::signal::Signal;
pub use path::{Ends, Path};
pub use process::{Outcome, Pid, Process, number_after};
pub use router::Router;
pub use routing::{
    Protocol, RouteTable, RoutedNetwork, Suite, kernel_routes, learnt_routes, start_bird,
};
pub use shell::Shell;
pub use stand::{CLIENT, CLIENT6, Host, KernelLink, Mode, SERVER, SERVER6, Side, Stand};
pub use waiting::wait_until;
pub use wrk::{Load, WrkReport};
