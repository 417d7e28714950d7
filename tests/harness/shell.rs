//! Where a test's commands run.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tempfile::TempDir;

use crate::build::build_folder;
use crate::namespace::Namespace;
use crate::process::{Outcome, Process};

/// Debian's own programs, whatever else the user has installed.
const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

/// A network namespace, a working folder, and words that go before each command. `fastsock` is on
/// the PATH, and its runtime folder is `run`.
#[derive(Clone)]
pub struct Shell {
    namespace: Rc<Namespace>,
    folder: Rc<TempDir>,
    prefix: String,
}

impl Shell {
    pub fn isolated() -> Self {
        let folder = TempDir::with_prefix("fastsock-test-").unwrap();
        // Servers drop their rights, and must still find their files.
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        Self { namespace: Namespace::new().into(), folder: folder.into(), prefix: String::new() }
    }

    /// The same folder in another namespace. A veth, `eth0` at both ends, joins the two.
    pub fn neighbor(&self) -> Self {
        let other = Self { namespace: self.namespace.sibling().into(), ..self.clone() };
        self.run(&format!("ip link add eth0 type veth peer eth0 netns {}", other.namespace.pid()));
        for shell in [self, &other] {
            // With its offloads a veth carries 64 KiB frames and no checksums, as no wire does.
            shell.run("ethtool -K eth0 tso off tx off rx off");
            shell.run("ip link set eth0 up");
        }
        other
    }

    /// The same folder in another namespace, to which `interface` moves.
    pub fn hand_over(&self, interface: &str) -> Self {
        let other = Self { namespace: self.namespace.sibling().into(), ..self.clone() };
        self.give(interface, &other);
        other
    }

    /// Moves `interface` to the namespace of `other`.
    pub fn give(&self, interface: &str, other: &Self) {
        self.run(&format!("ip link set {interface} netns {}", other.namespace.pid()));
    }

    /// Runs each line as the arguments of `ip`. All must succeed.
    #[track_caller]
    pub fn ip(&self, lines: &str) {
        self.write("ip.batch", format!("{lines}\n"));
        self.run("ip -batch ip.batch");
    }

    /// Runs commands through a wrapper such as `taskset -c 1` or `env NAME=VALUE`.
    pub fn with(&self, wrapper: &str) -> Self {
        Self { prefix: format!("{} {wrapper}", self.prefix), ..self.clone() }
    }

    /// `line` is one command in `sh`'s syntax. It leads a process group.
    pub fn start(&self, line: &str) -> Process {
        let line = format!("{} {line}", self.prefix);
        let mut command = self.namespace.command("sh");
        command.args(["-c", &format!("exec {line}")]).current_dir(self.folder()).process_group(0);
        command.env_clear().envs([("HOME", self.folder()), ("FASTSOCK_DIR", &self.path("run"))]);
        command.env("PATH", format!("{}:{SYSTEM_PATH}", build_folder().display()));
        Process::start(line.trim(), &mut command)
    }

    /// Returns the stdout of a command that must succeed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.start(line).finish()
    }

    #[track_caller]
    pub fn attempt(&self, line: &str) -> Outcome {
        self.start(line).outcome()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }
}
