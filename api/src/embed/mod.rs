//! A stack in the program's own process.

mod buffers;
mod event_queue;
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

use fastsock_runtime::config::{self, IdleMode, Link, StackConfig};
use fastsock_runtime::control::PortOpener;
use fastsock_session::runtime_dir::APPS_SOCKET;
use tempfile::TempDir;

pub use self::lcore::Lcore;
pub use self::poll::{Port, Verdict};
pub use self::sessions::{Event, Socket};
use crate::host::Host;
use hosts::{host_index, no_such_host};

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

    /// The config with only these hosts, and with an lcore on each of `cpus`. It is for
    /// [`Stack::start_all`].
    pub fn part(&self, hosts: &[&str], cpus: &[usize]) -> io::Result<Self> {
        let spec = |name: &&str| host_index(&self.0, name).map(|at| self.0.hosts[at].clone());
        let hosts = hosts.iter().map(spec).collect::<io::Result<_>>()?;
        Ok(Self(StackConfig { hosts, cpus: cpus.to_vec(), ..self.0.clone() }))
    }
}

#[doc(hidden)]
impl From<StackConfig> for Config {
    fn from(config: StackConfig) -> Self {
        Self(config)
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
/// DPDK can be started only once in a process, so a process calls [`Self::start`] or
/// [`Self::start_all`] only once.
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
        let mut opener = PortOpener::new(&config.0, 1).map_err(io::Error::other)?;
        Self::start_with(&mut opener, config.0.clone())
    }

    /// Starts a stack for each [part](Config::part) of one config, so that each has lcores of its
    /// own. A cable may join two of them. Their lcores then never sleep, as nothing would wake them.
    ///
    /// ```
    /// use std::io::{Read, Write};
    ///
    /// use fastsock::{Config, Stack, TcpListener, TcpStream};
    ///
    /// let lab = Config::lab();
    /// let stacks = Stack::start_all(&[lab.part(&["a"], &[])?, lab.part(&["b"], &[])?])?;
    /// let listener = TcpListener::bind_on(&stacks[1].host("b")?, "198.18.0.2:7")?;
    /// TcpStream::connect_on(&stacks[0].host("a")?, "198.18.0.2:7")?.write_all(b"hello")?;
    /// let mut text = String::new();
    /// listener.accept()?.0.read_to_string(&mut text)?;
    /// assert_eq!(text, "hello");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn start_all(parts: &[Config]) -> io::Result<Vec<Self>> {
        let Some(Config(first)) = parts.first() else { return Ok(Vec::new()) };
        let whole = StackConfig {
            hosts: parts.iter().flat_map(|part| part.0.hosts.clone()).collect(),
            cpus: (0..parts.iter().map(|part| part.0.lcore_count()).sum()).collect(),
            ..first.clone()
        };
        let mut opener = PortOpener::new(&whole, 1).map_err(io::Error::other)?;
        let start = |Config(part): &Config| {
            let is_joined = part.ports().any(|port| {
                let ends = part.ports().filter(|other| other.link == port.link);
                matches!(port.link, Link::Cable(_)) && ends.count() == 1
            });
            let idle = if is_joined { IdleMode::Poll } else { part.idle };
            Self::start_with(&mut opener, StackConfig { idle, ..part.clone() })
        };
        parts.iter().map(start).collect()
    }

    fn start_with(opener: &mut PortOpener, config: StackConfig) -> io::Result<Self> {
        let (config, folder) = (Arc::new(config), TempDir::with_prefix("fastsock-")?);
        let running = fastsock_runtime::control::Stack::start_with(
            opener,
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

    /// The stack behind this one, for fastsock's own commands.
    #[doc(hidden)]
    pub fn runtime(&self) -> &fastsock_runtime::control::Stack {
        &self.running
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Stack").field("cpus", &self.running.cpus()).finish_non_exhaustive()
    }
}
