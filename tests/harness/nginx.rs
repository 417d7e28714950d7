//! Debian's nginx as it is usually run: in the background, with workers that are not root.

use nix::sys::signal::Signal;

use crate::namespace::is_root;
use crate::process::Pid;
use crate::shell::Shell;
use crate::stand::Host;
use crate::waiting::wait_until;

/// It ends with its host's namespace.
pub struct Nginx {
    shell: Shell,
    name: String,
    workers: usize,
}

impl Nginx {
    /// Serves the host's folder. `http` is the inside of that block of its config, and `name`
    /// tells its files from another nginx's.
    pub fn start(host: &Host, name: &str, workers: usize, http: &str) -> Self {
        let user = if is_root() { "www-data" } else { "root" };
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let folders = folders.map(|kind| format!("{kind}_temp_path {name}.tmp;")).concat();
        let config = format!(
            "daemon on; user {user}; worker_processes {workers}; pid {name}.pid;
             worker_rlimit_nofile 2048; events {{ worker_connections 2000; }}
             http {{ access_log off; root .; {folders} {http} }}"
        );
        host.write(&format!("{name}.conf"), config);
        // An upgrade runs the binary by the name that it was started with.
        host.run(&format!("/usr/sbin/nginx -p \"$PWD\" -e {name}.log -c {name}.conf"));
        let nginx = Self { shell: Shell::clone(host), name: name.to_owned(), workers };
        nginx.await_workers();
        nginx
    }

    pub fn master(&self) -> Pid {
        self.named_master().expect("nginx has written its pid")
    }

    pub fn workers(&self) -> Vec<Pid> {
        self.named_master().map_or(Vec::new(), Pid::children)
    }

    /// Until there are as many as the config asks for, and no more.
    #[track_caller]
    pub fn await_workers(&self) {
        wait_until("nginx has its workers", || self.workers().len() == self.workers);
    }

    /// Returns once the new workers have started.
    #[track_caller]
    pub fn reload(&self) {
        let old = self.workers();
        self.master().signal(Signal::SIGHUP);
        wait_until("nginx has new workers", || {
            self.workers().iter().filter(|worker| !old.contains(worker)).count() == self.workers
        });
    }

    /// Replaces the running binary, as nginx's manual describes.
    #[track_caller]
    pub fn upgrade(&self) {
        let (old, old_workers) = (self.master(), self.workers());
        old.signal(Signal::SIGUSR2);
        wait_until("a new master runs", || self.named_master().is_some_and(|new| new != old));
        self.await_workers();
        old.signal(Signal::SIGWINCH);
        wait_until("the old workers have ended", || !old_workers.iter().any(|pid| pid.is_alive()));
        old.signal(Signal::SIGQUIT);
        wait_until("the old master has ended", || !old.is_alive());
    }

    /// What it has logged at the level `error` or above, a worker's crash included.
    pub fn complaints(&self) -> Vec<String> {
        let log = self.shell.read(&format!("{}.log", self.name));
        // In a user namespace, initgroups is refused.
        let matters = |line: &&str| !line.contains("[notice]") && !line.contains("initgroups");
        log.lines().filter(matters).map(String::from).collect()
    }

    fn named_master(&self) -> Option<Pid> {
        self.shell.read(&format!("{}.pid", self.name)).trim().parse().ok().map(Pid)
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let first: Vec<_> = self.complaints().into_iter().take(20).collect();
            eprintln!("--- {}.log\n{}", self.name, first.join("\n"));
        }
    }
}
