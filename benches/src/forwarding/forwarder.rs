//! A forwarder with one port, which sends every packet back the way it came.

use fastsock_tests::{Daemon, Process, Shell, wait_until};
use ipnet::IpNet;

use super::l3fwd::L3fwd;
use super::lines;
use super::load::{Load, ROUTER_MAC};
use super::meter::Meter;

const ORDINARY_PAGES: &str = "--no-huge -m 2048";
/// This needs no mount of hugetlbfs, and leaves no files in one.
const HUGEPAGES: &str = "--in-memory";
pub(super) const SPARE_BUFFERS: usize = 5000;
pub(super) const REPLAY: &str = "net_pcap0,rx_pcap=frames.pcap,infinite_rx=1";

#[derive(Clone, Copy)]
pub(super) enum Link {
    Memory { lcores: usize },
    Vhost,
    Memif,
}

pub(super) struct Forwarder {
    program: Program,
    pub meter: Meter,
    /// The testpmd at the link's far end, if the link has one.
    _sender: Option<Process>,
    _shell: Shell,
}

enum Program {
    Fastsock { daemon: Daemon, clock_hz: f64 },
    Dpdk(Process),
}

impl Forwarder {
    pub(super) fn fastsock(marker: &str, load: &Load, link: Link, cpus: &[usize]) -> Self {
        Self::start(marker, load, link, |shell, device| {
            let buffers = link.buffers(load).map(|count| format!("buffers = {count}"));
            let mac = ROUTER_MAC.map(|byte| format!("{byte:02x}")).join(":");
            let neighbor = |host| {
                format!(
                    "[[neighbor]]\naddress = '198.18.0.{host}'\nmac = '02:00:00:00:00:{host:02x}'\n"
                )
            };
            let neighbors: String = load.neighbors().map(neighbor).collect();
            let config = format!(
                "lcores = {cpus:?}
                 {}
                 [[port]]
                 device = {device:?}
                 mac = {mac:?}
                 addresses = ['198.18.0.1/24']
                 forwarding = true
                 {neighbors}",
                buffers.unwrap_or_default()
            );
            let daemon = Daemon::up(shell, &config);
            shell.write("routes", load.route_file());
            shell.run("fastsock route load routes");
            if !load.rules.is_empty() {
                shell.write("rules", lines(&load.rules, "@", " permit"));
                shell.run("fastsock acl load rules");
            }
            let clock_hz = daemon.show("runtime")[0]["clock_hz"].as_f64().unwrap();
            Program::Fastsock { daemon, clock_hz }
        })
    }

    pub(super) fn testpmd(marker: &str, load: &Load, link: Link) -> Self {
        Self::start(marker, load, link, |shell, device| {
            let (queues, lcores) = (link.lcores(), ["0@0,1@1", "0@0,1@1,2@0"][link.lcores() - 1]);
            let options = format!("--port-topology=loop --nb-cores={queues} --rxq={queues}");
            let options = format!("{options} --txq={queues}");
            let eal = format!("--lcores={lcores} --vdev={device}");
            Program::Dpdk(start_testpmd(shell, "forwarder", &eal, &options, load))
        })
    }

    pub(super) fn l3fwd(marker: &str, peer: &L3fwd, load: &Load, link: Link) -> Self {
        Self::start(marker, load, link, |shell, device| {
            let lookup = write_l3fwd_tables(shell, load);
            let (cpus, queues) = [("1", "(0,0,1)"), ("0,1", "(0,0,1),(0,1,0)")][link.lcores() - 1];
            // l3fwd sizes its mbuf pool by its receive ring.
            let ring = link.buffers(load).map_or(1024, |count| count / link.lcores());
            let options = format!(
                "-p1 -P --config='{queues}' --parse-ptype --rx-queue-size={ring} \
                 --lookup={lookup} --rule_ipv4=ipv4 --rule_ipv6=ipv6 >/dev/null"
            );
            let memory = if peer.has_hugepages { HUGEPAGES } else { ORDINARY_PAGES };
            let eal = format!("{memory} -l {cpus} --vdev={device}");
            Program::Dpdk(start_dpdk(
                shell,
                &peer.program.to_string_lossy(),
                "forwarder",
                &eal,
                &options,
            ))
        })
    }

    fn start(
        marker: &str,
        load: &Load,
        link: Link,
        start: impl FnOnce(&Shell, &str) -> Program,
    ) -> Self {
        let shell = Shell::isolated().with(&format!("env {marker}"));
        shell.write("frames.pcap", load.pcap());
        let socket = shell.path("link.sock");
        let (near, far) = link.devices(&socket.display().to_string());
        let mut program = start(&shell, &near);
        let sender = far.map(|device| {
            wait_until("the forwarder listens", || socket.exists());
            let eal = format!("--lcores=0@0,1@0 --vdev={REPLAY} --vdev={device}");
            start_testpmd(&shell, "sender", &eal, "", load)
        });
        let meter = match program {
            Program::Fastsock { .. } => Meter::Fastsock(shell.path("run/control.sock")),
            Program::Dpdk(_) => Meter::Dpdk(shell.path("dpdk/forwarder/dpdk_telemetry.v2")),
        };
        wait_until("it forwards", || {
            if let Program::Dpdk(process) = &mut program {
                assert!(!process.has_ended(), "{:?}", process.outcome());
            }
            meter.sent().is_some_and(|sent| sent > 100_000.0)
        });
        Self { program, meter, _sender: sender, _shell: shell }
    }

    /// The frequency of the time stamp counter, as fastsock measured it. NaN for the others.
    pub(super) fn clock_hz(&self) -> f64 {
        let Program::Fastsock { clock_hz, .. } = self.program else { return f64::NAN };
        clock_hz
    }

    /// Fails on any drop but the expected ones: frames find no route until the table is loaded, and
    /// a slow peer fills the transmit queue.
    pub(super) fn assert_only_expected_drops(&self) {
        let Program::Fastsock { daemon, .. } = &self.program else { return };
        let expected =
            ["no_route", "icmp_no_route", "icmp_rate_limited", "tx_queue_full", "tx_stalled"];
        for row in daemon.show("errors") {
            assert!(row["count"] == 0 || expected.iter().any(|name| row["name"] == *name), "{row}");
        }
    }
}

impl Link {
    pub(super) fn lcores(self) -> usize {
        if let Self::Memory { lcores } = self { lcores } else { 1 }
    }

    /// The number of packet buffers that a forwarder needs if it replays the frames itself.
    fn buffers(self, load: &Load) -> Option<usize> {
        let Self::Memory { lcores } = self else { return None };
        Some(lcores * (load.frames.len() + SPARE_BUFFERS))
    }

    /// The DPDK device of the forwarder, and of the sender if there is one.
    fn devices(self, socket: &str) -> (String, Option<String>) {
        let memif = |role| format!("net_memif0,role={role},socket={socket},socket-abstract=no");
        match self {
            Self::Memory { lcores } => {
                (REPLAY.to_owned() + &",rx_pcap=frames.pcap".repeat(lcores - 1), None)
            }
            Self::Vhost => (
                format!("net_vhost0,iface={socket}"),
                Some(format!("net_virtio_user0,path={socket},queue_size=1024")),
            ),
            Self::Memif => (memif("server"), Some(memif("client"))),
        }
    }
}

/// Writes l3fwd's rule files, and returns the `--lookup` method that suits the load.
fn write_l3fwd_tables(shell: &Shell, load: &Load) -> &'static str {
    if !load.rules.is_empty() {
        shell.write("ipv4", lines(&load.rules, "R", " 0"));
        let any = "0:0:0:0:0:0:0:0/0";
        shell.write("ipv6", format!("R{any} {any} 0 : 65535 0 : 65535 0x0/0x0 0\n"));
        return "acl";
    }
    // l3fwd needs at least one route in each file.
    let (ipv4, ipv6): (Vec<&IpNet>, Vec<_>) =
        load.routes.iter().partition(|to| to.addr().is_ipv4());
    shell.write("ipv4", lines(&ipv4, "R", " 0") + "R198.18.0.0/24 0\n");
    shell.write("ipv6", lines(&ipv6, "R", " 0") + "Rfd00:18::/64 0\n");
    if load.routes.len() > 1000 { "fib" } else { "lpm" }
}

fn start_testpmd(shell: &Shell, name: &str, eal: &str, options: &str, load: &Load) -> Process {
    let buffers = load.frames.len() + 4 * SPARE_BUFFERS;
    let options = format!(
        "--total-num-mbufs={buffers} --no-flush-rx --no-mlockall --stats-period=3600 {options}"
    );
    start_dpdk(shell, "dpdk-testpmd", name, &format!("{ORDINARY_PAGES} {eal}"), &options)
}

fn start_dpdk(shell: &Shell, program: &str, name: &str, eal: &str, options: &str) -> Process {
    let eal = format!("--no-pci --file-prefix={name} {eal}");
    shell.start(&format!("env RUNTIME_DIRECTORY=\"$PWD\" '{program}' {eal} -- {options}"))
}
