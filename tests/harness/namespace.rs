//! Network namespaces that leave nothing behind.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// Holds the namespace until its stdin closes, which also happens if the test is killed. Then it
/// kills all that runs inside, programs that put themselves in the background too.
const FIRST_PROCESS: &str = r#"
    ip link set lo up && echo || exit
    read -r _
    found=yes
    while [ "$found" ]; do
        found=
        for process in /proc/[0-9]*; do
            if [ "$process" != /proc/$$ ] && [ "$process/ns/net" -ef /proc/$$/ns/net ]; then
                kill -KILL "${process#/proc/}" 2>/dev/null && found=yes
            fi
        done
    done
"#;

pub(crate) struct Namespace {
    first_process: Child,
}

impl Namespace {
    pub(crate) fn new() -> Self {
        let mut unshare = Command::new("unshare");
        unshare.args((!is_root()).then_some("--map-root-user"));
        Self::keep(unshare)
    }

    /// Another, that this one may hand an interface to.
    pub(crate) fn sibling(&self) -> Self {
        Self::keep(self.command("unshare"))
    }

    pub(crate) fn pid(&self) -> u32 {
        self.first_process.id()
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &self.pid().to_string()]);
        if !is_root() {
            command.args(["--user", "--preserve-credentials"]);
        }
        command.arg(program);
        command
    }

    fn keep(mut unshare: Command) -> Self {
        unshare.args(["--net", "sh", "-c", FIRST_PROCESS]).process_group(0);
        let mut first_process =
            unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let ready = first_process.stdout.take().unwrap().read_exact(&mut [0]);
        ready.expect("tests need root, or the right to make user namespaces");
        Self { first_process }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // This closes its stdin first.
        _ = self.first_process.wait();
    }
}

/// Other users are root only inside their namespaces, and have no second uid there.
pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}
