//! The run-to-completion loop.

use crossbeam::channel::Receiver;
use fastsock_dpdk::Mbuf;

use super::crew::{Crew, Errand, Label, Parcel};
use super::idle::{Idler, Step};
use super::load::Load;
use super::ports::DpdkWire;
use crate::Host;
use crate::apps::Apps;
use crate::host_config::HostConfig;
use crate::net::forward::BATCH;
use crate::time::Instant;
use crate::wire::Wire;

/// A host is given several 64 KiB runs of a flow at once, for GRO to join.
const OWN_BURST: usize = 256;
const BATCHES_PER_TURN: usize = 16;
/// The lcore that has the sockets.
const FIRST: usize = 0;

pub type Job = Box<dyn FnOnce(&mut Lcore) + Send>;

/// Every lcore has its own copy of each host. `hosts` and `wires` are in one order.
pub struct Lcore {
    pub hosts: Vec<Host>,
    pub wires: Vec<DpdkWire>,
    /// The other lcores only forward.
    pub apps: Option<Apps>,
    pub load: Load,
    pub index: usize,
    crew: Crew,
    /// Just received.
    batch: Vec<Mbuf>,
    /// Received for a host itself.
    own: Vec<Mbuf>,
    origin: std::time::Instant,
    running: bool,
}

impl Lcore {
    pub fn new(
        (index, crew): (usize, Crew),
        hosts: &[HostConfig],
        wires: Vec<DpdkWire>,
        apps: Option<Apps>,
    ) -> Self {
        let mut hosts: Vec<_> = hosts.iter().map(Host::new).collect();
        if crew.len() > 1 {
            hosts.iter_mut().for_each(Host::keep_lessons);
        }
        Self {
            hosts,
            wires,
            apps,
            load: Load::default(),
            index,
            crew,
            batch: Vec::with_capacity(BATCH),
            own: Vec::with_capacity(OWN_BURST + BATCH),
            origin: std::time::Instant::now(),
            running: true,
        }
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
        self.hosts.iter_mut().for_each(|host| host.set_time(now));
        let mut worked = self.apps.as_mut().is_some_and(|apps| apps.poll(&mut self.hosts));
        if self.crew.len() > 1 && !self.crew[self.index].is_empty() {
            self.open_mail(now);
            worked = true;
        }
        for index in 0..self.hosts.len() {
            for port in 0..self.wires[index].ports.len() {
                for queue in 0..self.wires[index].ports[port].queues.len() {
                    worked |= self.receive(now, index, port as u16, queue);
                }
            }
            let (host, wire) = (&mut self.hosts[index], &mut self.wires[index]);
            worked |= match &mut self.apps {
                Some(apps) => host.poll(now, wire, apps),
                None => host.poll_neighbors(now, wire),
            };
            worked |= wire.flush(now);
            self.share_lessons(index);
        }
        self.apps.iter_mut().for_each(Apps::flush);
        self.load.count_turn(now, worked);
        worked
    }

    /// Forwards each batch while it is in the L1 cache. Returns whether anything came.
    #[inline]
    fn receive(&mut self, now: Instant, host: usize, port: u16, queue: usize) -> bool {
        let mut worked = false;
        for _ in 0..BATCHES_PER_TURN {
            let wire = &mut self.wires[host];
            wire.ports[usize::from(port)].receive(queue, &mut self.batch);
            let count = self.batch.len();
            if count > 0 {
                self.load.count_burst(count);
                self.hosts[host].admit(now, port, &mut self.batch, &mut self.own, wire);
                worked = true;
            }
            if count < BATCH {
                break;
            }
            if self.own.len() >= OWN_BURST {
                self.deliver(now, host, port);
            }
        }
        if !self.own.is_empty() {
            self.deliver(now, host, port);
        }
        worked
    }

    fn deliver(&mut self, now: Instant, host: usize, port: u16) {
        let (wire, own) = (&mut self.wires[host], &mut self.own);
        if let Some(apps) = &mut self.apps {
            return self.hosts[host].deliver(now, port, own, wire, apps);
        }
        self.crew[FIRST].post(Label { host, port, errand: Errand::Deliver }, own);
        wire.ports[usize::from(port)].counters.rx_handoff_full += own.len() as u64;
        wire.free(own);
    }

    fn open_mail(&mut self, now: Instant) {
        let mailbox = &self.crew[self.index];
        for (host, lesson) in mailbox.lessons() {
            self.hosts[host].take_lesson(now, lesson, &mut self.wires[host]);
        }
        for Parcel { label: Label { host, port, errand }, mut frames } in mailbox.parcels() {
            let wire = &mut self.wires[host];
            match (errand, &mut self.apps) {
                (Errand::Transmit, _) => wire.send_all(port, &mut frames),
                (Errand::Deliver, Some(apps)) => {
                    self.hosts[host].deliver(now, port, &mut frames, wire, apps);
                }
                (Errand::Deliver, None) => unreachable!("such parcels go to the first lcore"),
            }
        }
    }

    /// A neighbour's answer reaches one lcore, whichever has asked.
    #[inline]
    fn share_lessons(&mut self, host: usize) {
        for lesson in self.hosts[host].lessons() {
            let others = self.crew.iter().enumerate().filter(|(index, _)| *index != self.index);
            others.for_each(|(_, mailbox)| mailbox.teach(host, lesson));
        }
    }

    /// Arms every source of work, looks again, and only then waits.
    fn sleep(&mut self, idler: &mut Idler) {
        let now = self.now();
        if idler.arm_ports() && self.turn(now) {
            idler.next_step(now, true);
        } else {
            let mailbox = &self.crew[self.index];
            if mailbox.prepare_sleep() && self.apps.as_mut().is_none_or(Apps::prepare_sleep) {
                let arrivals = self.wires.iter().filter_map(|wire| wire.next_arrival(now));
                let deadline =
                    self.hosts.iter().filter_map(Host::next_deadline).chain(arrivals).min();
                let blocked = self.wires.iter().any(DpdkWire::is_blocked);
                let apps = self.apps.as_ref().map(Apps::wake_fd);
                idler.wait(now, deadline, blocked, mailbox.doorbell(), apps);
            }
            mailbox.woke();
            self.apps.iter_mut().for_each(Apps::woke);
        }
        idler.disarm_ports();
    }

    pub fn now(&self) -> Instant {
        Instant::ZERO + self.origin.elapsed()
    }
}
