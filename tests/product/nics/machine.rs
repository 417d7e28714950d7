//! A QEMU guest with two cards of one model, and a Linux host on each.
//!
//! ```text
//! near 198.18.1.2 --- 198.18.1.1 guest 198.18.2.1 --- 198.18.2.2 far
//! ```
//!
//! A veth with no offloads lies on each link, so whatever a card leaves undone is finished from
//! what the stack asked for, and the host at the end checks every checksum.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;
use std::time::Duration;

use fastsock_tests::{Process, Shell, build_folder, wait_until};
use serde_json::Value;

use crate::GUEST;

/// With a slot between, or igb's virtual functions collide.
pub(super) const CARDS: [&str; 2] = ["0000:00:05.0", "0000:00:07.0"];
const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/nics");
const PARTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/nics");
/// An emulator that shares its CPUs is very slow.
const PATIENCE: Duration = Duration::from_secs(300);
/// The oldest CPU that Debian's DPDK runs on: it has SSE4.2, and no AVX, BMI or AES.
const BOARD: &str = "-M q35 -accel tcg -cpu Nehalem -smp 2 -m 1024 -nodefaults -display none \
                     -no-reboot";
const IOMMU: &str = "-device intel-iommu,intremap=on";
/// With `iommu=pt`, one boot serves vfio and uio alike. A busy host fails the timers' checks.
const KERNEL_OPTIONS: &str = "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check \
                              tsc=reliable cryptomgr.notests intel_iommu=on iommu=pt";
const VIRTIO: &str = "virtio-net-pci";
const VIRTIO_OPTIONS: &str = ",disable-legacy=on,iommu_platform=on,mq=on,vectors=6,rss=on,hash=on";

pub(super) struct Machine {
    pub near: Shell,
    pub far: Shell,
    console: UnixStream,
    monitor: UnixStream,
    _qemu: Process,
    /// Where QEMU and the bridges are.
    outside: Shell,
}

impl Machine {
    pub(super) fn can_emulate(model: &str) -> bool {
        Shell::isolated().run(&format!("{} -device help", qemu())).contains(&format!("\"{model}\""))
    }

    pub(super) fn boot(model: &str) -> Self {
        Self::boot_with(model, IOMMU)
    }

    pub(super) fn boot_without_iommu(model: &str) -> Self {
        Self::boot_with(model, "")
    }

    fn boot_with(model: &str, iommu: &str) -> Self {
        static PACKED: LazyLock<String> = LazyLock::new(|| {
            let build = format!("env FASTSOCK_BUILD='{}'", build_folder().display());
            Shell::isolated().run(&format!("{build} '{SCRIPTS}/pack' '{PARTS}' {GUEST}"))
        });
        LazyLock::force(&PACKED);
        let shell = Shell::isolated();
        let [near, far] = [1, 2].map(|link| host_on(&shell, link, model));
        let [first, second] = [1, 2].map(|link| card_on(link, model));
        let qemu = shell.start(&format!(
            "{} {BOARD} {iommu} -kernel '{PARTS}/kernel' -initrd '{PARTS}/initrd' \
             -append '{KERNEL_OPTIONS}' {first} {second} -serial stdio \
             -serial unix:console,server=on,wait=on -qmp unix:monitor,server=on,wait=off",
            qemu()
        ));
        let [console, monitor] = ["console", "monitor"].map(|name| {
            let mut stream = None;
            wait_until("QEMU listens", || {
                stream = UnixStream::connect(shell.path(name)).ok();
                stream.is_some()
            });
            stream.unwrap()
        });
        console.set_read_timeout(Some(PATIENCE)).unwrap();
        writeln!(&monitor, r#"{{"execute": "qmp_capabilities"}}"#).unwrap();
        let machine = Self { near, far, console, monitor, _qemu: qemu, outside: shell };
        machine.answer().expect("the guest boots");
        machine
    }

    /// A line's exit status, and all that it wrote.
    #[track_caller]
    pub(super) fn attempt(&self, line: &str) -> (u8, String) {
        eprintln!("guest$ {line}");
        writeln!(&self.console, "{line}").unwrap();
        self.answer().expect("the guest answers")
    }

    #[track_caller]
    pub(super) fn run(&self, line: &str) -> String {
        let (status, output) = self.attempt(line);
        assert_eq!(status, 0, "{line}\n{output}");
        output
    }

    pub(super) fn write(&self, name: &str, text: &str) {
        self.run(&format!("printf '{}' > {name}", text.replace('\n', "\\n")));
    }

    pub(super) fn show(&self, topic: &str) -> Vec<Value> {
        serde_json::from_str(&self.run(&format!("fastsock show {topic} --json"))).unwrap()
    }

    pub(super) fn counter(&self, name: &str) -> u64 {
        let rows = self.run("fastsock show errors");
        let named = rows.lines().filter(|row| row.split_whitespace().nth(1) == Some(name));
        named.map(|row| fastsock_tests::number_after("", row) as u64).sum()
    }

    /// Plugs or pulls the near cable.
    pub(super) fn set_link(&self, up: bool) {
        let arguments = format!(r#"{{"name": "card1", "up": {up}}}"#);
        writeln!(&self.monitor, r#"{{"execute": "set_link", "arguments": {arguments}}}"#).unwrap();
    }

    /// Joins the two cards by a veth with no offloads, while `job` runs.
    pub(super) fn with_cards_joined<T>(&self, job: impl FnOnce() -> T) -> T {
        self.outside.run("ip link add loop1 mtu 9000 type veth peer loop2 mtu 9000");
        for end in [1, 2] {
            self.outside.run(&format!("ethtool -K loop{end} tso off tx off rx off"));
            self.outside.run(&format!("ip link set loop{end} master bridge{end} up"));
        }
        let result = job();
        self.outside.run("ip link delete loop1");
        result
    }

    fn answer(&self) -> Option<(u8, String)> {
        let mut output = String::new();
        for line in BufReader::new(&self.console).lines() {
            let line = line.ok()?;
            match line.strip_prefix("#status ") {
                Some(status) => return Some((status.parse().ok()?, output)),
                None => output += &(line + "\n"),
            }
        }
        None
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let topics =
                "for it in interface errors runtime 'session -v'; do fastsock show $it; done";
            _ = writeln!(&self.console, "{topics}; tail *.log /run/fastsock/*.log; dmesg | tail");
            eprintln!("{}", self.answer().unwrap_or_default().1);
            eprintln!("{}", self.near.attempt("sh -c 'ss -tni; nstat -as'").stdout);
        }
    }
}

fn qemu() -> String {
    format!("'{SCRIPTS}/qemu' '{PARTS}'")
}

fn host_on(shell: &Shell, link: u8, model: &str) -> Shell {
    let host = shell.neighbor();
    let kind = if model == VIRTIO { "vnet_hdr multi_queue" } else { "" };
    for step in [
        format!("link add bridge{link} up type bridge mcast_snooping 0"),
        format!("tuntap add tap{link} mode tap {kind}"),
        format!("link set tap{link} mtu 9000 master bridge{link} up"),
        "link set eth0 down".to_owned(),
        format!("link set eth0 name wire{link} mtu 9000 master bridge{link} up"),
    ] {
        shell.run(&format!("ip {step}"));
    }
    for step in [
        format!("address add 198.18.{link}.2/24 dev eth0"),
        format!("address add fd00:18:{link}::2/64 dev eth0 nodad"),
        format!("route add default via 198.18.{link}.1"),
        format!("route add default via fd00:18:{link}::1"),
    ] {
        host.run(&format!("ip {step}"));
    }
    host
}

/// QEMU does Intel's offloads itself. vmxnet3 hands its own on to the tap, as virtio does: before
/// 8.0, QEMU's TSO makes IP fragments, which it cannot do for IPv6.
fn card_on(link: u8, model: &str) -> String {
    let (tap, card) = match model {
        VIRTIO => ("queues=2", VIRTIO_OPTIONS),
        "vmxnet3" => ("vnet_hdr=on", ""),
        _ => ("vnet_hdr=off", ""),
    };
    format!(
        "-netdev tap,id=link{link},ifname=tap{link},script=no,downscript=no,{tap} \
         -device {model},id=card{link},netdev=link{link},addr={},romfile={card}",
        2 * link + 3
    )
}
