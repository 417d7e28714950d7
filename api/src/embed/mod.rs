//! A stack in the program's own process.

mod frames;
mod hosts;
mod lcore;
mod poll;
mod queues;
mod sessions;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{fmt, io};

use fastsock_runtime::config::{self, StackConfig};
use fastsock_session::runtime_dir::APPS_SOCKET;
use tempfile::TempDir;

pub use self::lcore::Lcore;
pub use self::poll::{Port, Verdict};
pub use self::sessions::{Event, Socket};
use crate::host::Host;
use hosts::no_such_host;

/// Ports, addresses, routes and lcores, in the format of the daemon's config file.
///
/// ```
/// let error = "lcores = \"many\"".parse::<fastsock::Config>().unwrap_err();
/// assert!(error.to_string().contains("lcores"));
/// ```
#[derive(Clone, Debug)]
pub struct Config(StackConfig);

impl Config {
    /// Hosts `a` (198.18.0.1, fd00:18::1) and `b` (.2, ::2) on a virtual cable, with one lcore.
    pub fn lab() -> Self {
        Self(config::lab().stack)
    }

    /// Reads a file. An error names the line, the key and what is allowed.
    pub fn load(path: impl AsRef<Path>) -> io::Result<Self> {
        config::load(path.as_ref()).map(|config| Self(config.stack))
    }
}

impl FromStr for Config {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        config::parse("config", text).map(|config| Self(config.stack))
    }
}

/// A running stack, with a pinned thread for each lcore. Dropping it closes its ports, and
/// its sockets then fail.
///
/// DPDK can be started only once in a process, and so can a stack.
pub struct Stack {
    running: fastsock_runtime::control::Stack,
    config: Arc<StackConfig>,
    hosts: BTreeMap<String, Host>,
    /// The private runtime folder, which holds the socket that this process's threads attach
    /// through.
    _folder: TempDir,
}

impl Stack {
    /// Opens the ports and starts the lcores. An error names its cause and the remedy.
    pub fn start(config: &Config) -> io::Result<Self> {
        let (config, folder) = (Arc::new(config.0.clone()), TempDir::with_prefix("fastsock-")?);
        let running = fastsock_runtime::control::Stack::start(
            &config,
            &folder.path().join(APPS_SOCKET),
            None,
        );
        let host = |name: &String| (name.clone(), Host::at(Some(folder.path().into()), name));
        let hosts = config.hosts.iter().map(|it| host(&it.name)).collect();
        Ok(Self { running: running.map_err(io::Error::other)?, config, hosts, _folder: folder })
    }

    /// The host of that name, on which any thread can make sockets. A config that names no host
    /// has one, `default`.
    pub fn host(&self, name: &str) -> io::Result<Host> {
        self.hosts.get(name).cloned().ok_or_else(|| no_such_host(&self.config, name))
    }

    /// Runs `program` on every lcore, and returns what each returned, in the config's order.
    ///
    /// An lcore serves its ports only inside [`Lcore::poll`], so `program` must not block. When it
    /// returns, its sockets are closed. If it panics on one lcore, the others are stopped, and the
    /// panic resumes in the caller.
    pub fn run<T: Send + 'static>(
        &mut self,
        program: impl Fn(&mut Lcore) -> T + Send + Sync + 'static,
    ) -> Vec<T> {
        let (program, stopped) = (Arc::new(program), Arc::new(AtomicBool::new(false)));
        let config = self.config.clone();
        let outcomes = self.running.ask_all(move |core| {
            let mut lcore = Lcore::new(core, &config, &stopped);
            let outcome = catch_unwind(AssertUnwindSafe(|| program(&mut lcore)));
            if outcome.is_err() {
                lcore.stop();
            }
            lcore.finish();
            outcome
        });
        outcomes.into_iter().map(|it| it.unwrap_or_else(|panic| resume_unwind(panic))).collect()
    }

    /// The counters that `fastsock show errors` prints, summed over hosts and ports, including
    /// those that are zero. A later release may add more.
    pub fn counters(&self) -> BTreeMap<String, u64> {
        let mut totals = BTreeMap::new();
        for counter in self.running.counters() {
            *totals.entry(counter.name.to_string()).or_default() += counter.count;
        }
        totals
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Stack").field("cpus", &self.running.cpus()).finish_non_exhaustive()
    }
}
