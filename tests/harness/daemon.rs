//! A running daemon, seen through `fastsock show`.

use serde_json::Value;

use crate::process::Pid;
use crate::shell::Shell;

/// The TCP engine under test.
pub fn engine() -> String {
    std::env::var("FASTSOCK_TEST_ENGINE").unwrap_or("auto".into())
}

/// `fastsock up`, on the lcores in `FASTSOCK_TEST_LCORES` if that is set.
fn up(engine: &str) -> String {
    let lcores = std::env::var("FASTSOCK_TEST_LCORES").map(|cpus| format!(" --lcores {cpus}"));
    format!("fastsock up --engine {engine}{}", lcores.unwrap_or_default())
}

/// It ends with its shell's namespace.
#[derive(Clone)]
pub struct Daemon {
    shell: Shell,
}

impl Daemon {
    pub fn lab(shell: &Shell) -> Self {
        shell.run(&up(&engine()));
        Self { shell: shell.clone() }
    }

    pub fn up(shell: &Shell, config: &str) -> Self {
        Self::up_with(shell, &engine(), config)
    }

    /// For a test that is about one engine.
    pub fn up_with(shell: &Shell, engine: &str, config: &str) -> Self {
        Self::launch(shell, &up(engine), config)
    }

    /// Only the daemon runs through `wrapper`, as in [`Shell::with`].
    pub fn up_through(shell: &Shell, wrapper: &str, config: &str) -> Self {
        Self::launch(shell, &format!("{wrapper} {}", up(&engine())), config)
    }

    fn launch(shell: &Shell, command: &str, config: &str) -> Self {
        shell.write("fastsock.toml", config);
        shell.run(&format!("{command} fastsock.toml"));
        Self { shell: shell.clone() }
    }

    /// `arguments` are those of `fastsock up`.
    pub fn start(shell: &Shell, arguments: &str) -> Self {
        shell.run(&format!("fastsock up {arguments}"));
        Self { shell: shell.clone() }
    }

    /// Beside the daemon, on the kernel.
    pub fn shell(&self) -> &Shell {
        &self.shell
    }

    pub fn pid(&self) -> Pid {
        Pid(self.json("version")["daemon"]["pid"].as_u64().expect("the daemon runs") as u32)
    }

    pub fn show(&self, topic: &str) -> Vec<Value> {
        serde_json::from_value(self.json(topic)).unwrap()
    }

    /// The sum of one field over a topic's rows.
    pub fn total(&self, topic: &str, field: &str) -> u64 {
        self.show(topic).iter().map(|row| row[field].as_u64().unwrap()).sum()
    }

    /// One of `show errors`, over all hosts and ports.
    pub fn counter(&self, name: &str) -> u64 {
        let rows = self.show("errors").into_iter().filter(|row| row["name"] == name);
        rows.map(|row| row["count"].as_u64().unwrap()).reduce(|a, b| a + b).expect(name)
    }

    /// Sockets and connections, but for the records that TIME-WAIT leaves.
    pub fn open_sessions(&self) -> Vec<Value> {
        self.show("session").into_iter().filter(|session| session["state"] != "TIME-WAIT").collect()
    }

    /// For a thread that is panicking, in which each process prints its output as it is dropped.
    pub(crate) fn print_state(&self) {
        for topic in ["interface", "errors", "apps", "session --verbose | grep -v TIME-WAIT"] {
            self.shell.attempt(&format!("fastsock show {topic}"));
        }
        eprintln!("--- daemon.log\n{}", self.shell.read("run/daemon.log"));
    }

    fn json(&self, topic: &str) -> Value {
        serde_json::from_str(&self.shell.run(&format!("fastsock show {topic} --json"))).unwrap()
    }
}
