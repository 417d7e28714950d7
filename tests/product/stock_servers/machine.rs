//! A stand with private copies of `/etc`, `/var` and `/run`, so that a server can use its usual files
//! and users, and change nothing outside the test.

use std::ops::Deref;

use fastsock_tests::{Mode, Process, SERVER, SERVER6, Shell, Stand, is_root, wait_until};

use crate::skip;

const PRIVATE_MOUNTS: &str = r#"
    mkdir layers
    mount -t tmpfs layers layers
    for top in etc var; do
        mkdir layers/$top layers/$top.work
        mount -t overlay $top -o lowerdir=/$top,upperdir=layers/$top,workdir=layers/$top.work /$top
    done
    mount -t tmpfs -o mode=755 run /run
    echo mounted
    exec sleep infinity
"#;

pub(super) struct Machine {
    stand: Stand,
    mode: Mode,
    _mount_namespace: Process,
}

impl Machine {
    /// The name and the password of the account that [`Self::add_user`] makes.
    pub(super) const LOGIN: &str = "fastsock-test:secret";

    pub(super) fn test(mode: Mode, test: fn(&Self)) {
        if !is_root() {
            return skip("stock servers change their user, which needs root");
        }
        let shell = Shell::isolated();
        shell.write("mounts", PRIVATE_MOUNTS);
        let mut holder = shell.start("unshare --mount sh -e mounts");
        holder.await_output("mounted");
        let (pid, folder) = (holder.pid().0, shell.folder().display());
        let shell = shell.with(&format!("nsenter --mount --target {pid} env -C {folder}"));
        let machine = Self { stand: Stand::over_tap(&shell, mode), mode, _mount_namespace: holder };
        // The real files may name outside servers.
        machine.set_up(&format!(
            "rm -f /etc/resolv.conf /etc/hosts
             echo nameserver 127.0.0.1 >/etc/resolv.conf
             printf '%s %s\\n' 127.0.0.1 localhost ::1 localhost 127.0.1.1 $(hostname) \\
                 {SERVER} server4.example {SERVER6} server6.example >/etc/hosts"
        ));
        test(&machine);
    }

    /// Runs a script on the server's kernel. Only here does a redirection reach the private files.
    #[track_caller]
    pub(super) fn set_up(&self, script: &str) {
        self.server.write("set-up", script);
        self.daemon().shell().run("sh -e set-up");
    }

    /// Its home is `home`, in the test's folder.
    pub(super) fn add_user(&self) {
        let (name, _) = Self::LOGIN.split_once(':').unwrap();
        self.set_up(&format!(
            "useradd --no-log-init --create-home --home-dir $PWD/home --shell /bin/sh {name}
             echo {} | chpasswd",
            Self::LOGIN
        ));
    }

    /// Waits until the stack has a socket that listens at each of `sockets`, such as `udp [::]:53`.
    #[track_caller]
    pub(super) fn await_sockets(&self, sockets: &[impl AsRef<str>]) {
        for socket in sockets {
            let (protocol, local) = socket.as_ref().split_once(' ').unwrap();
            wait_until(&format!("the stack has {protocol} {local}"), || {
                self.daemon().show("session").iter().any(|it| {
                    let waits = it["state"] == "LISTEN" || protocol == "udp";
                    waits && it["protocol"] == protocol && it["local"] == local
                })
            });
        }
    }

    /// Asserts that the stack carried `bytes`, refused no option and gave no notice.
    #[track_caller]
    pub(super) fn assert_served(&self, bytes: u64) {
        self.assert_served_but_for(bytes, &[]);
    }

    /// The same for a server that also listens on loopback, which in mixed mode is the kernel's.
    #[track_caller]
    pub(super) fn assert_served_beside_loopback(&self, bytes: u64) {
        let expected: &[_] = if self.mode == Mode::Mixed { &["bound to loopback"] } else { &[] };
        self.assert_served_but_for(bytes, expected);
    }

    /// Each refusal and notice must contain one of `expected`, and each of those must occur.
    #[track_caller]
    pub(super) fn assert_served_but_for(&self, bytes: u64, expected: &[&str]) {
        self.assert_carried(bytes);
        let mut complaints = Vec::new();
        for app in self.daemon().show("apps") {
            complaints.extend(app["refused_options"].as_object().unwrap().keys().cloned());
            complaints.extend(app["notices"].as_array().unwrap().iter().map(|it| it.to_string()));
        }
        // Only the log tells of the processes that have ended.
        let log = self.server.read("run/daemon.log");
        let signs = ["is refused", "does not hear the stack", "uses the kernel"];
        let is_notice = |line: &&str| signs.iter().any(|it| line.contains(it));
        complaints.extend(log.lines().filter(is_notice).map(str::to_owned));
        for text in expected {
            assert!(complaints.iter().any(|it| it.contains(text)), "no notice of {text:?}");
        }
        complaints.retain(|it| !expected.iter().any(|text| it.contains(text)));
        assert!(complaints.is_empty(), "{complaints:#?}");
    }
}

impl Deref for Machine {
    type Target = Stand;

    fn deref(&self) -> &Stand {
        &self.stand
    }
}
