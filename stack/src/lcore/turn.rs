//! The run-to-completion loop.

use crossbeam::channel::Receiver;
use fastsock_dpdk::Mbuf;

use super::idle::{Idler, Step};
use super::load::Load;
use super::ports::DpdkWire;
use crate::Host;
use crate::apps::Apps;
use crate::host_config::HostConfig;
use crate::time::Instant;

/// A burst holds several 64 KiB runs of a flow, for GRO to join.
const RX_BURST: usize = 256;
const RX_BURSTS_PER_TURN: usize = 4;

pub type Job = Box<dyn FnOnce(&mut Lcore) + Send>;

/// `names`, `hosts` and `wires` are in one order.
pub struct Lcore {
    pub names: Vec<String>,
    pub hosts: Vec<Host>,
    pub wires: Vec<DpdkWire>,
    pub apps: Apps,
    pub load: Load,
    burst: Vec<Mbuf>,
    origin: std::time::Instant,
    running: bool,
}

impl Lcore {
    pub fn new(names: Vec<String>, hosts: &[HostConfig], wires: Vec<DpdkWire>, apps: Apps) -> Self {
        let (hosts, burst) = (hosts.iter().map(Host::new).collect(), Vec::with_capacity(RX_BURST));
        let (load, origin) = (Load::default(), std::time::Instant::now());
        Self { names, hosts, wires, apps, load, burst, origin, running: true }
    }

    pub fn run(mut self, jobs: &Receiver<Job>, mut idler: Idler) {
        idler.settle_in();
        while self.running {
            let now = self.now();
            let worked = self.turn(now);
            if !jobs.is_empty() {
                jobs.try_iter().for_each(|job| job(&mut self));
                continue;
            }
            match idler.next_step(now, worked) {
                Step::Turn => {}
                Step::Yield => std::thread::yield_now(),
                Step::Sleep => self.sleep(&mut idler),
            }
        }
    }

    pub fn stop(&mut self) {
        self.running = false;
    }

    /// Gives programs, ports and timers a bounded share each. Returns whether any had work.
    fn turn(&mut self, now: Instant) -> bool {
        let mut worked = self.apps.poll(&mut self.hosts);
        for (host, wire) in self.hosts.iter_mut().zip(&mut self.wires) {
            for port in 0..wire.ports.len() {
                for _ in 0..RX_BURSTS_PER_TURN {
                    wire.ports[port].receive(&mut self.burst);
                    let count = self.burst.len();
                    if count > 0 {
                        self.load.count_burst(count);
                        host.receive(now, port as u16, &mut self.burst, wire, &mut self.apps);
                        worked = true;
                    }
                    if count < RX_BURST {
                        break;
                    }
                }
            }
            worked |= host.poll(now, wire, &mut self.apps);
            worked |= wire.flush(now);
        }
        self.apps.flush();
        self.load.count_turn(now, worked);
        worked
    }

    /// Arms every source of work, looks again, and only then waits.
    fn sleep(&mut self, idler: &mut Idler) {
        let now = self.now();
        if idler.arm_ports() && self.turn(now) {
            idler.next_step(now, true);
        } else {
            if self.apps.prepare_sleep() {
                let arrivals = self.wires.iter().filter_map(|wire| wire.next_arrival(now));
                let deadline =
                    self.hosts.iter().filter_map(Host::next_deadline).chain(arrivals).min();
                let blocked = self.wires.iter().any(DpdkWire::is_blocked);
                idler.wait(now, deadline, blocked, self.apps.wake_fd());
            }
            self.apps.woke();
        }
        idler.disarm_ports();
    }

    pub fn now(&self) -> Instant {
        Instant::ZERO + self.origin.elapsed()
    }
}
