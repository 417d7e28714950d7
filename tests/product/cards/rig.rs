//! Configs for the test cards of `tests/cards`, and the files through which they are watched.

use std::process::Command;
use std::sync::LazyLock;

use fastsock_tests::{Daemon, Shell, Stand, wait_until};
use serde_json::Value;

use crate::forwarding::two_lcores;

/// The server behind the router.
pub(super) const FAR: [&str; 2] = ["198.18.1.2", "fd00:18:1::2"];

static LIBRARY: LazyLock<String> = LazyLock::new(|| {
    let library = format!("{}/libcards.so", env!("CARGO_TARGET_TMPDIR"));
    // It gets its name last, because another run's daemons may have the old one mapped.
    let build = "gcc -O2 -Wall -Werror -D_GNU_SOURCE -shared -fPIC -o \"$0.$$\" *.c \
        $(pkg-config --cflags libdpdk) -lrte_ethdev -lrte_net -lrte_mbuf -lrte_mempool -lrte_timer \
        -lrte_eal && mv \"$0.$$\" \"$0\"";
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/cards");
    let built = Command::new("sh").args(["-c", build, &library]).current_dir(sources).status();
    assert!(built.unwrap().success(), "the test cards do not compile");
    library
});

/// Hosts `a` and `b`, with `keys` in both ports. They are on one subnet, as on the lab.
pub(super) fn pair(keys: &str) -> String {
    [two_lcores(), port(0, "a", 0, 1, keys), port(1, "b", 0, 2, keys)].join("\n")
}

/// Hosts `a` and `b`, with a router between them on cards 1 and 2.
pub(super) fn routed(keys: &str) -> String {
    let forwards = format!("{keys}\nforwarding = true");
    let route = |(host, to, via)| format!("[[route]]\nhost = '{host}'\nto = '{to}'\nvia = '{via}'");
    let routes = [
        ("a", "0.0.0.0/0", "198.18.0.3"),
        ("a", "::/0", "fd00:18:0::3"),
        ("b", "0.0.0.0/0", "198.18.1.3"),
        ("b", "::/0", "fd00:18:1::3"),
        ("router", "198.19.128.0/17", FAR[0]),
    ];
    let ports = [
        port(0, "a", 0, 1, keys),
        port(1, "router", 0, 3, &forwards),
        port(2, "router", 1, 3, &forwards),
        port(3, "b", 1, 2, keys),
    ];
    [two_lcores(), ports.join("\n"), routes.map(route).join("\n")].join("\n")
}

fn port(card: u8, host: &str, subnet: u8, number: u8, keys: &str) -> String {
    format!(
        "[[port]]
         host = '{host}'
         device = 'net_null{card}'
         addresses = ['198.18.{subnet}.{number}/24', 'fd00:18:{subnet}::{number}/64']
         {keys}"
    )
}

/// Cards of one model. Dropping it checks that no rule was broken.
pub(super) struct Rig {
    pub shell: Shell,
    /// What goes before a `fastsock` command to give it the cards.
    pub wrapper: String,
}

impl Rig {
    /// `settings` are the variables of `tests/cards/card.h`.
    pub(super) fn new(model: &str, settings: &str) -> Self {
        let shell = Shell::isolated();
        let (library, folder) = (&*LIBRARY, shell.folder().display());
        let wrapper =
            format!("env LD_PRELOAD='{library}' CARD={model} CARD_FOLDER={folder} {settings}");
        Self { shell, wrapper }
    }

    pub(super) fn up(&self, config: &str) -> Stand {
        Stand::on(&Daemon::up_through(&self.shell, &self.wrapper, config))
    }

    pub(super) fn generate(&self, config: &str, options: &str) -> Value {
        self.shell.write("gen.toml", config);
        let command = format!("{} fastsock gen gen.toml --json {options}", self.wrapper);
        serde_json::from_str(&self.shell.run(&command)).unwrap()
    }

    /// What a card has noted after `start`, oldest first.
    pub(super) fn facts(&self, card: usize, start: &str) -> Vec<String> {
        let (all, start) = (self.shell.read("facts"), format!("{card} {start}"));
        all.lines().filter_map(|line| Some(line.strip_prefix(&start)?.trim().to_owned())).collect()
    }

    #[track_caller]
    pub(super) fn await_fact(&self, card: usize, fact: &str, times: usize) {
        wait_until(&format!("card {card} {fact}"), || self.facts(card, fact).len() >= times);
    }

    /// Has a card receive a frame.
    pub(super) fn inject(&self, card: usize, frame: &[u8]) {
        self.shell.write("frame", frame);
        std::fs::rename(self.shell.path("frame"), self.shell.path(&format!("inject{card}")))
            .unwrap();
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let faults = self.shell.read("faults");
        if std::thread::panicking() {
            eprintln!("--- the cards' faults\n{faults}");
        } else {
            assert_eq!(faults, "", "a card's rules were broken");
        }
    }
}
