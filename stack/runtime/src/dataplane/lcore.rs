//! The run-to-completion loop.

use std::time::Duration;

use crossbeam::channel::Receiver;
use fastsock_dpdk::Mbuf;
use fastsock_protocols::boundary::device::Wire;
use fastsock_protocols::util::range_map::BATCH;
use fastsock_protocols::util::time::Instant;
use fastsock_protocols::{Host, HostCopy};
use fastsock_session_server::Apps;

use super::device::DpdkWire;
use super::embedded::{Everyone, Guest};
use super::idle::{Idler, Step};
use super::load::Load;
use super::mailboxes::{Crew, Label, Parcel};

/// A host is given several 64 KiB runs of a flow at once, for GRO to join.
const OWN_BURST: usize = 256;
const BATCHES_PER_TURN: usize = 16;
/// Further off than any timer, and near enough for the clock.
const FOR_EVER: Duration = Duration::from_secs(1 << 32);

pub type Job = Box<dyn FnOnce(&mut Lcore) + Send>;

/// Every lcore has its own copy of each host. `hosts` and `wires` are in one order.
pub struct Lcore {
    pub hosts: Vec<Host>,
    pub wires: Vec<DpdkWire>,
    pub(crate) apps: Apps,
    pub(crate) load: Load,
    pub index: usize,
    crew: Crew,
    jobs: Receiver<Job>,
    idler: Idler,
    /// Just received.
    batch: Vec<Mbuf>,
    /// Received for a host itself.
    own: Vec<Mbuf>,
    origin: std::time::Instant,
    running: bool,
    /// Until its tables are complete it runs only jobs, and leaves frames and programs waiting.
    pub(crate) is_held: bool,
}

/// What an lcore is made from.
pub(crate) struct Parts {
    pub index: usize,
    pub crew: Crew,
    pub hosts: Vec<HostCopy>,
    pub wires: Vec<DpdkWire>,
    pub apps: Apps,
    pub idler: Idler,
}

impl Lcore {
    pub(crate) fn new(parts: Parts, jobs: Receiver<Job>) -> Self {
        let Parts { index, crew, hosts, wires, apps, idler } = parts;
        idler.settle_in();
        Self {
            hosts: hosts.into_iter().map(Host::from).collect(),
            wires,
            apps,
            load: Load::default(),
            index,
            crew,
            jobs,
            idler,
            batch: Vec::with_capacity(BATCH),
            own: Vec::with_capacity(OWN_BURST + BATCH),
            origin: std::time::Instant::now(),
            running: true,
            is_held: true,
        }
    }

    pub(crate) fn run(mut self) {
        while self.is_held && self.running {
            let Ok(job) = self.jobs.recv() else { return };
            job(&mut self);
        }
        while self.running {
            self.step(&mut (), None);
        }
    }

    pub(crate) fn release(&mut self) {
        self.is_held = false;
    }

    pub(crate) fn stop(&mut self) {
        self.running = false;
    }

    /// One turn, and then as much idling as the lack of work calls for, until `deadline` at most.
    /// Returns whether the guest has news or its deadline has come.
    #[inline]
    pub fn step(&mut self, guest: &mut impl Guest, deadline: Option<Instant>) -> bool {
        let now = self.now();
        let worked = self.turn(now, guest);
        let is_due = guest.has_news() || deadline.is_some_and(|deadline| deadline <= now);
        let next = self.idler.next_step(now, worked);
        if !self.jobs.is_empty() {
            self.jobs.clone().try_iter().for_each(|job| job(self));
        } else if next == Step::Yield && !is_due {
            std::thread::yield_now();
        } else if next == Step::Sleep && !is_due {
            self.sleep(guest, deadline);
        }
        is_due
    }

    /// Ends every lcore's sleep.
    pub fn wake_all(&self) {
        self.crew.iter().for_each(|mailbox| mailbox.ring());
    }

    /// The time for [`Self::step`] that is this far off.
    pub fn after(&self, span: Duration) -> Instant {
        if span.is_zero() { Instant::ZERO } else { self.now() + span.min(FOR_EVER) }
    }

    /// Gives programs, ports and timers a bounded share each. Returns whether any had work.
    pub(crate) fn turn(&mut self, now: Instant, guest: &mut impl Guest) -> bool {
        self.hosts.iter_mut().for_each(|host| host.set_time(now));
        let mut worked = self.apps.poll(&mut self.hosts);
        let has_crew = self.crew.len() > 1;
        if has_crew && !self.crew[self.index].is_empty() {
            self.open_mail(now, guest);
            worked = true;
        }
        for index in 0..self.hosts.len() {
            for port in 0..self.wires[index].ports.len() {
                for queue in 0..self.wires[index].ports[port].queues.len() {
                    worked |= self.receive(now, (index, port as u16, queue), guest);
                }
            }
            let (host, wire) = (&mut self.hosts[index], &mut self.wires[index]);
            worked |= host.poll(now, wire, &mut Everyone { apps: &mut self.apps, guest });
            worked |= wire.flush(now);
            if has_crew {
                worked |= self.send_mail(index);
            }
        }
        self.apps.flush();
        self.load.count_turn(now, worked);
        worked
    }

    /// Forwards each batch while it is in the L1 cache. Returns whether anything came.
    #[inline]
    fn receive(
        &mut self,
        now: Instant,
        (host, port, queue): (usize, u16, usize),
        guest: &mut impl Guest,
    ) -> bool {
        let mut worked = false;
        for _ in 0..BATCHES_PER_TURN {
            let source = &mut self.wires[host].ports[usize::from(port)];
            let count = source.receive(queue, &mut self.batch);
            if count > 0 {
                self.load.count_burst(count);
                if let Some(exit) = source.beside {
                    self.wires[host].send_all(exit, &mut self.batch);
                } else {
                    guest.screen(host, port, &mut self.batch, &mut self.wires);
                    let wire = &mut self.wires[host];
                    self.hosts[host].admit(now, port, &mut self.batch, &mut self.own, wire);
                }
                worked = true;
            }
            if count < BATCH {
                break;
            }
            if self.own.len() >= OWN_BURST {
                self.deliver(now, host, port, guest);
            }
        }
        if !self.own.is_empty() {
            self.deliver(now, host, port, guest);
        }
        worked
    }

    fn deliver(&mut self, now: Instant, host: usize, port: u16, guest: &mut impl Guest) {
        let sessions = &mut Everyone { apps: &mut self.apps, guest };
        self.hosts[host].deliver(now, port, &mut self.own, &mut self.wires[host], sessions);
    }

    fn open_mail(&mut self, now: Instant, guest: &mut impl Guest) {
        let (mailbox, sessions) =
            (&self.crew[self.index], &mut Everyone { apps: &mut self.apps, guest });
        for (host, lesson) in mailbox.lessons() {
            self.hosts[host].take_lesson(now, lesson, &mut self.wires[host]);
        }
        for Parcel { label: Label { host, port }, mut frames } in mailbox.parcels() {
            self.wires[host].send_all(port, &mut frames);
            // The rest wait a turn, which holds their senders back.
            if self.wires[host].room(port) == 0 {
                break;
            }
        }
        for (host, frames) in mailbox.handoffs() {
            self.hosts[host].take_handoff(now, &frames, &mut self.wires[host], sessions);
        }
    }

    /// Returns whether any frames went.
    fn send_mail(&mut self, host: usize) -> bool {
        // A neighbour's answer reaches one lcore, whichever has asked.
        for lesson in self.hosts[host].lessons() {
            let others = self.crew.iter().enumerate().filter(|(index, _)| *index != self.index);
            others.for_each(|(_, mailbox)| mailbox.teach(host, lesson));
        }
        let waiting = self.hosts[host].handoffs();
        waiting.fold(false, |sent, (lcore, frames)| self.crew[lcore].hand(host, frames) | sent)
    }

    /// Arms every source of work, looks again, and only then waits.
    fn sleep(&mut self, guest: &mut impl Guest, deadline: Option<Instant>) {
        let now = self.now();
        if self.idler.arm_ports() && (self.turn(now, guest) || guest.has_news()) {
            self.idler.next_step(now, true);
        } else {
            let mailbox = &self.crew[self.index];
            if mailbox.prepare_sleep() && self.apps.prepare_sleep() {
                let arrivals = self.wires.iter().filter_map(|wire| wire.next_arrival(now));
                let timers = self.hosts.iter().filter_map(Host::next_deadline);
                let retry = self.apps.longest_sleep().map(|span| now + span);
                let deadline = timers.chain(arrivals).chain(retry).chain(deadline).min();
                let blocked = self.wires.iter().any(DpdkWire::is_blocked)
                    || self.hosts.iter_mut().any(|host| host.handoffs().next().is_some());
                self.idler.wait(now, deadline, blocked, mailbox.doorbell(), self.apps.wake_fd());
            }
            mailbox.woke();
            self.apps.woke();
        }
        self.idler.disarm_ports();
    }

    pub(crate) fn now(&self) -> Instant {
        Instant::ZERO + self.origin.elapsed()
    }
}
