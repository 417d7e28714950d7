//! Socket options, and what the user is told of those that are refused and of sockets in the kernel.

use fastsock_tests::{CLIENT, Shell, Stand, wait_until};
use serde_json::json;

use crate::{PYTHON, lab_with, script};

/// Gives a Linux host the same interface as the lab's first host.
const LIKE_THE_LAB: [&str; 5] = [
    "link add eth0 type veth peer name far0",
    "address add 198.18.0.1/24 dev eth0",
    "address add fd00:18::1/64 dev eth0 nodad",
    "link set far0 up",
    "link set eth0 up",
];

fn pass_on_linux_and_on_the_stack(file: &str) {
    let (cases, linux) = (script(PYTHON, file), Shell::isolated());
    LIKE_THE_LAB.iter().for_each(|arguments| _ = linux.run(&format!("ip {arguments}")));
    linux.run(&cases);

    // With the kernel's loopback down, only the stack can have carried them.
    let stand = Stand::lab();
    stand.daemon().shell().run("ip link set lo down");
    stand.client.run(&cases);
    wait_until("all is freed", || stand.daemon().show("apps").is_empty());
}

#[test]
fn the_option_cases_pass_on_linux_and_on_the_stack() {
    pass_on_linux_and_on_the_stack("option_cases.py");
}

#[test]
fn the_udp_cases_pass_on_linux_and_on_the_stack() {
    pass_on_linux_and_on_the_stack("udp_cases.py");
}

/// `Batches` is left out: it relies on the order of datagrams to two sockets, which lcores do not keep.
#[test]
fn the_udp_cases_pass_on_two_lcores() {
    let cases = script(PYTHON, "udp_cases.py");
    lab_with("lcores = [0, 1]").client.run(&format!("{cases} ErrorQueue Timestamps Multicast"));
}

#[test]
fn what_the_stack_does_not_carry_is_told_once_and_shown() {
    const TOLD: [&str; 3] = [
        "IP_MINTTL is refused",
        "a listener does not hear the stack: its local address is not the stack's",
        "a connection to a routed address uses the kernel: its local address is not the stack's",
    ];
    const LOOPBACK: &str = "a listener does not hear the stack: it is bound to loopback";
    let stand = Stand::lab();
    let (daemon, shell) = (stand.daemon(), stand.daemon().shell());
    shell.run("ip address add 198.19.0.1/32 dev lo");
    shell.run(&format!("ip route add {CLIENT} dev lo"));
    let program = format!("fastsock run -- {}", script(PYTHON, "off_the_stack.py"));
    let counts =
        |text: &str| (TOLD.map(|it| text.matches(it).count()), text.matches(LOOPBACK).count());

    // A listener on loopback is seldom an accident, so the program's own output is spared.
    assert_eq!(counts(&shell.run(&format!("{program} 2>&1"))), ([1; 3], 0));

    let mut waiting = shell.start(&format!("{program} wait"));
    waiting.await_output("done");
    wait_until("the first run is forgotten", || daemon.show("apps").len() == 1);
    let app = daemon.show("apps").remove(0);
    assert_eq!(app["refused_options"], json!({ "IP_MINTTL": 2 }));
    assert_eq!(counts(&app["notices"].to_string()), ([0, 1, 1], 1));
    let table = shell.run("fastsock show apps");
    assert_eq!(counts(&table), ([0, 1, 1], 1));
    assert!(table.contains("python3: refused IP_MINTTL (2)"), "{table}");

    // The log has each once, though the program has run twice.
    assert_eq!(counts(&shell.read("run/daemon.log")), ([1; 3], 1));
}
