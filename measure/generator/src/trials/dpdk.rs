//! Workers on pinned threads, with DPDK's queues for links.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use crossbeam::channel::{self, Receiver, Sender};
use fastsock_dpdk::{Eal, Mbuf, Pool, Queue};
use rustix::time::{ClockId, clock_gettime};

use super::Generator;
use super::plan::Port;
use super::worker::{Clock, Lcores, PortQueue, Worker};
use crate::link::Link;
use crate::time::{Nanos, nanos};

/// The most frames to receive in a turn. It is several times what is sent in one, so that receiving
/// always catches up.
const RX_BURST: usize = 256;
const LINK_TIMEOUT: Duration = Duration::from_secs(10);
const LINK_POLL_INTERVAL: Duration = Duration::from_millis(20);
const REST_BETWEEN_TRIALS: Duration = Duration::from_micros(500);

/// `None` stops the worker.
type Job = Option<Box<dyn FnOnce(&mut Worker<DpdkLink>, Nanos) + Send>>;

pub struct DpdkLcores {
    origin: Instant,
    threads: Vec<(Sender<Job>, JoinHandle<()>)>,
    devices: Vec<fastsock_dpdk::Port>,
    /// For each port, how often a receive ring was found nearly full.
    overflows: Vec<Arc<AtomicU64>>,
}

impl DpdkLcores {
    /// Assigns the queues to `cpus` round-robin, port by port. An lcore on one of `shared_cpus`
    /// yields its CPU whenever it is idle.
    pub fn start(
        (eal, pool): (Eal, Pool),
        cpus: &[usize],
        shared_cpus: &[usize],
        ports: &[Port],
        opened: Vec<(fastsock_dpdk::Port, Vec<Queue>)>,
    ) -> Result<Self> {
        let (devices, dpdk_queues): (Vec<_>, Vec<_>) = opened.into_iter().unzip();
        let overflows: Vec<Arc<AtomicU64>> = devices.iter().map(|_| Arc::default()).collect();
        let mut per_lcore: Vec<Vec<_>> = cpus.iter().map(|_| Vec::new()).collect();
        let port_queues = dpdk_queues.into_iter().enumerate().flat_map(|(port, dpdk_queues)| {
            let (ring, overflows) = (devices[port].descriptors.rx, &overflows[port]);
            dpdk_queues.into_iter().enumerate().map(move |(index, queue)| {
                let link = DpdkLink::new(pool, queue, RingWatch::new(ring, overflows.clone()));
                PortQueue::new(port, &ports[port], index, link)
            })
        });
        for (index, port_queue) in port_queues.enumerate() {
            per_lcore[index % cpus.len()].push(port_queue);
        }

        let mut lcores = Self { origin: Instant::now(), threads: Vec::new(), devices, overflows };
        for (&cpu, port_queues) in cpus.iter().zip(per_lcore) {
            let ((jobs, inbox), (pinned, outcome)) = (channel::unbounded(), channel::bounded(1));
            let (origin, yields) = (lcores.origin, shared_cpus.contains(&cpu));
            let body = move || match eal.become_lcore(cpu) {
                Ok(_guard) => {
                    _ = pinned.send(Ok(()));
                    work(Worker::new(cpu, port_queues), origin, &inbox, yields);
                }
                Err(error) => _ = pinned.send(Err(error)),
            };
            let thread = std::thread::Builder::new().name("generator".into()).spawn(body)?;
            lcores.threads.push((jobs, thread));
            outcome.recv()??;
        }
        Ok(lcores)
    }
}

impl Generator<DpdkLcores> {
    /// Waits for each port's link, unless the next hops' answers have shown that frames pass.
    /// `is_nic` says which ports have a real speed, to be taken as their line rate.
    pub fn await_links(
        &mut self,
        is_nic: &[bool],
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<()> {
        let (start, totals) = (Instant::now(), self.totals());
        for (index, (port, device)) in self.ports.iter_mut().zip(&self.lcores.devices).enumerate() {
            while totals[index].received == 0 && !device.link_up() {
                ensure!(!is_interrupted(), "interrupted before any traffic was sent");
                ensure!(
                    start.elapsed() < LINK_TIMEOUT,
                    "the link of {} is down: check its cable, or start what is at its other end",
                    port.name
                );
                std::thread::sleep(LINK_POLL_INTERVAL);
            }
            let speed = device.speed().filter(|_| is_nic[index]);
            port.line_rate = port.line_rate.or(speed.map(|speed| speed as f64));
        }
        Ok(())
    }
}

struct SystemClock(Instant);

impl Clock for SystemClock {
    #[inline]
    fn now(&self) -> Nanos {
        let elapsed = self.0.elapsed();
        elapsed.as_secs() * 1_000_000_000 + Nanos::from(elapsed.subsec_nanos())
    }

    fn away(&self) -> Nanos {
        let running = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        self.now().saturating_sub(nanos(running))
    }
}

fn work(mut worker: Worker<DpdkLink>, origin: Instant, jobs: &Receiver<Job>, yields: bool) {
    let clock = SystemClock(origin);
    let mut now = clock.now();
    loop {
        let worked = worker.turn(&mut now, &clock);
        if !jobs.is_empty() {
            let Ok(Some(job)) = jobs.recv() else { return };
            worker.update_away_time(&clock);
            job(&mut worker, now);
        } else if !worked && !worker.in_trial {
            std::thread::sleep(REST_BETWEEN_TRIALS);
        } else if !worked && yields {
            std::thread::yield_now();
        } else {
            continue;
        }
        now = clock.now();
    }
}

impl Lcores for DpdkLcores {
    type Link = DpdkLink;

    fn each<T: Send + 'static>(
        &mut self,
        job: impl Fn(&mut Worker<DpdkLink>, Nanos) -> T + Send + Sync + 'static,
    ) -> Vec<T> {
        let job = Arc::new(job);
        let submit = |(jobs, _): &(Sender<Job>, _)| {
            let (job, (reply, answer)) = (job.clone(), channel::bounded(1));
            _ = jobs.send(Some(Box::new(move |worker, now| _ = reply.send(job(worker, now)))));
            answer
        };
        let answers: Vec<_> = self.threads.iter().map(submit).collect();
        answers.iter().map(|it| it.recv().expect("a worker runs until it is stopped")).collect()
    }

    fn now(&self) -> Nanos {
        nanos(self.origin.elapsed())
    }

    fn pause(&mut self, span: Nanos) {
        std::thread::sleep(Duration::from_nanos(span));
    }

    fn missed(&self, port: usize) -> u64 {
        let device = &self.devices[port];
        if device.counts_missed_frames() { device.drops().rx_missed } else { 0 }
    }

    fn uncounted_overflows(&self, port: usize) -> u64 {
        let is_counted = self.devices[port].counts_missed_frames();
        if is_counted { 0 } else { self.overflows[port].load(Ordering::Relaxed) }
    }
}

impl Drop for DpdkLcores {
    fn drop(&mut self) {
        for (jobs, thread) in self.threads.drain(..) {
            _ = jobs.send(None);
            _ = thread.join();
        }
    }
}

/// Notices that a receive ring may have overflowed. A ring that was full gives most of its length in
/// frames before it runs empty.
struct RingWatch {
    nearly_full: usize,
    /// The frames received since the ring was last empty.
    run: usize,
    overflows: Arc<AtomicU64>,
}

impl RingWatch {
    fn new(descriptors: u16, overflows: Arc<AtomicU64>) -> Self {
        // Drivers refill in batches, so a ring is full before all its descriptors are.
        Self { nearly_full: usize::from(descriptors) / 4 * 3, run: 0, overflows }
    }

    #[inline]
    fn count(&mut self, fetched: usize) {
        let run = self.run + fetched;
        if run >= self.nearly_full {
            self.overflows.fetch_add(1, Ordering::Relaxed);
        }
        self.run = if fetched == RX_BURST && run < self.nearly_full { run } else { 0 };
    }
}

pub struct DpdkLink {
    ring: RingWatch,
    queue: Queue,
    pool: Pool,
    staged: Vec<Mbuf>,
    fetched: Vec<Mbuf>,
}

impl DpdkLink {
    fn new(pool: Pool, queue: Queue, ring: RingWatch) -> Self {
        let (staged, fetched) = (Vec::new(), Vec::with_capacity(RX_BURST));
        Self { ring, queue, pool, staged, fetched }
    }
}

impl Link for DpdkLink {
    #[inline(always)]
    fn stage(&mut self, count: usize, write: impl FnMut(&mut [u8]) -> usize) -> usize {
        // The pool's buffers hold a frame of any port's MTU, and no larger one is asked for.
        self.pool.make(&mut self.staged, count, write)
    }

    #[inline]
    fn flush(&mut self) -> usize {
        self.queue.send(&mut self.staged)
    }

    fn discard(&mut self) {
        Mbuf::free_all(&mut self.staged);
    }

    fn send_at_once(&mut self, frame: &[u8]) -> bool {
        let mut packets = Vec::new();
        self.pool.make(&mut packets, 1, |buffer| {
            buffer[..frame.len()].copy_from_slice(frame);
            frame.len()
        });
        self.queue.send(&mut packets) == 1
    }

    #[inline]
    fn advance(&mut self) -> bool {
        self.queue.advance()
    }

    #[inline]
    fn fetch(&mut self) -> usize {
        self.queue.receive(&mut self.fetched);
        self.ring.count(self.fetched.len());
        self.fetched.len()
    }

    #[inline]
    fn drain(&mut self, mut each: impl FnMut(&[u8], usize)) {
        self.fetched.iter().for_each(|frame| each(frame.head(), frame.packet_len()));
        Mbuf::free_all(&mut self.fetched);
    }
}
