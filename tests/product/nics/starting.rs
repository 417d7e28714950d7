//! Starting on a machine whose hugepages and users a test may change.

use super::{CARDS, Machine, OWN, ping};

pub(super) const PAGES: &str = "/proc/sys/vm/nr_hugepages";

fn boot() -> Machine {
    let machine = Machine::boot("e1000e");
    let port = format!("[[port]]\ndevice = {:?}\naddresses = [\"{}/24\"]\n", CARDS[0], OWN[0]);
    machine.write("card.toml", &port);
    machine
}

/// Starts the daemon in silence, and returns whether it took hugepages. `before` begins the line.
#[track_caller]
fn starts(machine: &Machine, before: &str) -> bool {
    let said = machine.run(&format!("{before} fastsock up card.toml"));
    assert_eq!(said.trim().lines().count(), 2, "{said}");
    ping(&machine.near, OWN[0]);
    machine.run("fastsock show version").contains("with hugepages")
}

#[track_caller]
pub(super) fn refusal(machine: &Machine, line: &str) -> String {
    let (status, said) = machine.attempt(line);
    assert_eq!((status, said.trim().lines().count()), (2, 1), "{said}");
    said
}

#[test]
#[ignore = "make test-nics runs it"]
fn with_any_number_of_hugepages_it_runs_or_gives_the_remedy() {
    let machine = &boot();
    let up = "fastsock up card.toml";
    assert!(refusal(machine, up).contains("set-override 0000:00:05.0 vfio-pci"));
    machine.run(&format!("driverctl set-override {} vfio-pci", CARDS[0]));
    for pages in [0, 4] {
        machine.run(&format!("echo {pages} > {PAGES}"));
        assert!(!starts(machine, ""));
        let other = refusal(machine, &format!("FASTSOCK_DIR=other {up}"));
        assert!(other.contains("no other program has it"), "{other}");
        machine.run("fastsock down");
    }

    machine.run(&format!("driverctl set-override {} uio_pci_generic", CARDS[0]));
    let said = refusal(machine, up);
    assert!(said.contains("needs 64 MiB of hugepages, and 8 MiB are free"), "{said}");
    machine.run(said.split('`').nth(1).unwrap());
    for driver in ["uio_pci_generic", "vfio-pci"] {
        machine.run(&format!("driverctl set-override {} {driver}", CARDS[0]));
        assert!(starts(machine, ""));
        // There are just enough pages for one daemon.
        assert!(starts(machine, "kill -KILL $(cat /run/fastsock/daemon.lock);"));
        machine.run("fastsock down");
    }
}

#[test]
#[ignore = "make test-nics runs it"]
fn a_user_is_told_which_rights_a_card_needs() {
    let machine = &boot();
    machine.run("echo user:x:1000:1000::/tmp:/bin/sh > /etc/passwd; chmod 777 /tmp");
    machine.run("chmod 666 /dev/vfio/vfio; chmod 644 card.toml");
    machine.write("as-user", "#!/bin/sh\nexec su user -c \"$*\"\n");
    machine.run(&format!("chmod +x as-user; driverctl set-override {} vfio-pci", CARDS[0]));
    let (status, findings) = machine.attempt("./as-user fastsock doctor card.toml");
    assert!(status == 1 && findings.contains("--memlock=unlimited"), "{findings}");
    let file = refusal(machine, "./as-user fastsock up card.toml");
    assert!(file.contains("may not open /dev/vfio/"), "{file}");

    machine.run("chown 1000 /dev/vfio/[0-9]*");
    let user = "ulimit -l unlimited; ./as-user";
    machine.run(&format!("{user} fastsock doctor card.toml"));
    machine.run(&format!("{user} fastsock up card.toml"));
    ping(&machine.near, OWN[0]);
}
