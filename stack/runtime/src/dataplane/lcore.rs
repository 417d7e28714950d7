//! An lcore's run-to-completion loop.
//!
//! Each turn serves programs, the mailbox, ports and timers. Between turns the lcore runs the
//! control plane's jobs, or idles. It sleeps by the wake-up protocol of [`fastsock_session::wake`].

mod receive;

use std::sync::LazyLock;
use std::time::Duration;

use crossbeam::channel::Receiver;
use fastsock_dpdk::Mbuf;
use fastsock_protocols::boundary::device::{Device, total_bytes};
use fastsock_protocols::util::range_map::BATCH;
use fastsock_protocols::util::time::Instant;
use fastsock_protocols::{Host, HostCopy};
use fastsock_session_server::Apps;

use self::receive::{DELIVERY_BURST, FRAMES_PER_TURN};
use super::device::{DevicePort, DpdkDevice};
use super::embedded::{EmbeddedApp, SessionMux};
use super::idle::{Idler, Step};
use super::load::Load;
use super::mailboxes::{EgressPort, Mailboxes, TxBatch};

/// A time that is later than any timer, but does not overflow the clock.
const FOR_EVER: Duration = Duration::from_secs(1 << 32);

/// All lcores count time from here, so that they can put each other's events in order.
static CLOCK_ORIGIN: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);

/// Work that the control plane has an lcore do between two turns.
pub(crate) type Job = Box<dyn FnOnce(&mut Lcore) + Send>;

/// Every lcore has its own copy of each host. `hosts` and `devices` have the same indices, and
/// one more device at the end has the trunks as its ports.
pub struct Lcore {
    pub hosts: Vec<Host>,
    pub devices: Vec<DpdkDevice>,
    pub(crate) apps: Apps,
    pub(crate) load: Load,
    pub index: usize,
    mailboxes: Mailboxes,
    /// Whether other lcores or taps may send to this one's mailbox.
    has_senders: bool,
    jobs: Receiver<Job>,
    idler: Idler,
    /// The frames just received from a port, or sorted for one of a trunk's ports.
    batch: Vec<Mbuf>,
    /// The most frames that a turn takes from one queue.
    receive_limit: usize,
    /// Received frames that are addressed to the host itself, and await delivery.
    for_host: Vec<Mbuf>,
    started_at: std::time::Instant,
    running: bool,
    /// Set until the routes and ACLs are installed. A held lcore runs only jobs, and leaves frames
    /// and programs waiting.
    pub(crate) is_held: bool,
}

/// What an lcore is made from.
pub(crate) struct LcoreParts {
    pub index: usize,
    pub mailboxes: Mailboxes,
    pub hosts: Vec<HostCopy>,
    pub devices: Vec<DpdkDevice>,
    pub apps: Apps,
    pub idler: Idler,
}

impl Lcore {
    pub(crate) fn new(parts: LcoreParts, jobs: Receiver<Job>) -> Self {
        let LcoreParts { index, mailboxes, hosts, devices, apps, idler } = parts;
        idler.set_timer_slack();
        Self {
            has_senders: mailboxes.len() > 1 || devices.iter().any(|it| !it.taps.is_empty()),
            hosts: hosts.into_iter().map(Host::from).collect(),
            devices,
            apps,
            load: Load::default(),
            index,
            mailboxes,
            jobs,
            idler,
            batch: Vec::with_capacity(BATCH),
            receive_limit: FRAMES_PER_TURN,
            for_host: Vec::with_capacity(DELIVERY_BURST + BATCH),
            started_at: *CLOCK_ORIGIN,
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

    /// Runs one turn, and then any jobs, or else idles until `deadline` at the latest. Returns
    /// whether the embedded application has events or the deadline has come.
    #[inline]
    pub fn step(&mut self, embedded: &mut impl EmbeddedApp, deadline: Option<Instant>) -> bool {
        let now = self.now();
        let worked = self.turn(now, embedded);
        let is_due = embedded.has_news() || deadline.is_some_and(|deadline| deadline <= now);
        let next = self.idler.next_step(now, worked);
        if !self.jobs.is_empty() {
            // Jobs that arrive meanwhile wait for a turn, so that a long series cannot starve programs.
            self.jobs.clone().try_iter().take(self.jobs.len()).for_each(|job| job(self));
        } else if next == Step::Yield && !is_due {
            std::thread::yield_now();
        } else if next == Step::Sleep && !is_due {
            self.sleep(embedded, deadline);
        }
        is_due
    }

    /// Ends every lcore's current or next sleep.
    pub fn wake_all(&self) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.doorbell.interrupt());
    }

    /// The time spent so far in turns that had work.
    pub fn busy_time(&self) -> Duration {
        self.load.busy
    }

    /// The deadline for [`Self::step`] that is `span` from now.
    pub fn after(&self, span: Duration) -> Instant {
        if span.is_zero() { Instant::ZERO } else { self.now() + span.min(FOR_EVER) }
    }

    /// Gives programs, ports and timers a bounded share each. Returns whether any had work.
    pub(crate) fn turn(&mut self, now: Instant, embedded: &mut impl EmbeddedApp) -> bool {
        self.hosts.iter_mut().for_each(|host| host.set_time(now));
        let mut worked = self.apps.poll(now, &mut self.hosts);
        let has_other_lcores = self.mailboxes.len() > 1;
        if self.has_senders && !self.mailboxes[self.index].is_empty() {
            self.receive_from_lcores(now, embedded);
            worked = true;
        }
        let has_trunks = !self.trunks().ports.is_empty();
        if has_trunks {
            worked |= self.receive_from_trunks(now, embedded);
        }
        for index in 0..self.hosts.len() {
            for position in 0..self.devices[index].direct.len() {
                let port = self.devices[index].direct[position];
                for queue in 0..self.devices[index].ports[usize::from(port)].queues.len() {
                    worked |= self.receive(now, (index, port, queue), embedded);
                }
            }
            let (host, device) = (&mut self.hosts[index], &mut self.devices[index]);
            worked |= host.poll(now, device, &mut SessionMux { apps: &mut self.apps, embedded });
            worked |= device.flush(now);
            if has_other_lcores {
                worked |= self.send_to_lcores(index);
            }
        }
        if has_trunks {
            worked |= self.feed_trunks(now) | self.trunks().flush(now);
        }
        self.load.count_turn(now, worked);
        self.apps.flush(self.load.is_saturated(now));
        worked
    }

    #[inline]
    fn trunks(&mut self) -> &mut DpdkDevice {
        &mut self.devices[self.hosts.len()]
    }

    /// The port that has a port's queues: its trunk, or else itself.
    pub(crate) fn trunk_or_self<'l>(&'l self, port: &'l DevicePort) -> &'l DevicePort {
        port.trunk.map_or(port, |trunk| &self.devices[self.hosts.len()].ports[trunk])
    }

    fn receive_from_lcores(&mut self, now: Instant, embedded: &mut impl EmbeddedApp) {
        let (mailbox, sessions) =
            (&self.mailboxes[self.index], &mut SessionMux { apps: &mut self.apps, embedded });
        for (host, update) in mailbox.cache_updates() {
            self.hosts[host].take_cache_update(now, update, &mut self.devices[host]);
        }
        for TxBatch { egress: EgressPort { host, port }, mut frames } in mailbox.tx_batches() {
            let bytes = total_bytes(&frames);
            self.devices[host].send_all(port, &mut frames, bytes);
            // The remaining batches wait for the next turn, which holds their senders back.
            if self.devices[host].room(port) == 0 {
                break;
            }
        }
        for (host, frames) in mailbox.handoffs() {
            self.hosts[host].take_handoff(now, &frames, &mut self.devices[host], sessions);
        }
    }

    /// Sends a host's cache updates and handed-off frames to the other lcores. Returns whether any
    /// frames were sent.
    fn send_to_lcores(&mut self, host: usize) -> bool {
        // An ARP or NDP reply reaches only one lcore, which need not be the one that asked.
        for update in self.hosts[host].cache_updates() {
            let others =
                self.mailboxes.iter().enumerate().filter(|(index, _)| *index != self.index);
            others.for_each(|(_, mailbox)| mailbox.send_cache_update(host, update));
        }
        let waiting = self.hosts[host].handoffs();
        waiting.fold(false, |sent, (lcore, frames)| {
            self.mailboxes[lcore].send_handoff(host, frames) | sent
        })
    }

    /// Arms every source of work, looks for work again, and only then waits.
    fn sleep(&mut self, embedded: &mut impl EmbeddedApp, deadline: Option<Instant>) {
        let now = self.now();
        if self.idler.arm_ports() && (self.turn(now, embedded) || embedded.has_news()) {
            self.idler.next_step(now, true);
        } else {
            let mailbox = &self.mailboxes[self.index];
            let is_idle =
                || mailbox.is_empty() && self.jobs.is_empty() && self.apps.prepare_sleep();
            if mailbox.doorbell.prepare_sleep(is_idle) {
                let arrivals = self.devices.iter().filter_map(|device| device.next_arrival(now));
                let timers = self.hosts.iter().filter_map(Host::next_deadline);
                let deadline =
                    timers.chain(arrivals).chain(self.apps.next_deadline()).chain(deadline).min();
                let blocked = self.devices.iter().any(DpdkDevice::is_blocked)
                    || self.hosts.iter_mut().any(|host| host.handoffs().next().is_some());
                self.idler.wait(now, deadline, blocked, &mailbox.doorbell, self.apps.wake_fd());
            }
            mailbox.doorbell.end_sleep();
            self.apps.end_sleep();
        }
        self.idler.disarm_ports();
    }

    pub(crate) fn now(&self) -> Instant {
        Instant::ZERO + self.started_at.elapsed()
    }
}
