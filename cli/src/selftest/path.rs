//! Sending a probe from one port, and waiting for it at the other.

use std::time::{Duration, Instant};

use anyhow::Result;
use fastsock_dpdk::{Mbuf, Pool, Port, Queue, RxInterrupts};
use fastsock_runtime::config::PortSpec;
use fastsock_session::Protocol;

use super::probe::{Checksum, Damage, Offload, Probe, Version};

const RECEIVE_BURST: usize = 64;
/// A probe is sent up to this often, so that a lossy link is not blamed on an offload.
const ATTEMPTS: u32 = 8;
const POLL: Duration = Duration::from_micros(100);
const FIRST_SOURCE_PORT: u16 = 20000;
const SMALL_PAYLOAD: usize = 18;

pub(super) struct End {
    pub name: String,
    pub spec: PortSpec,
    pub port: Port,
    pub queues: Vec<Queue>,
    /// Present if every queue has an interrupt. It must be dropped after the port.
    pub interrupts: Option<RxInterrupts>,
    pub pool: Pool,
    /// The largest packet that the checks send from here.
    pub mtu: usize,
    source_port: u16,
}

impl End {
    pub(super) fn new(
        name: String,
        spec: &PortSpec,
        (port, queues): (Port, Vec<Queue>),
        pool: Pool,
    ) -> Result<Self> {
        let mut interrupts = RxInterrupts::new()?;
        let has_interrupts = queues.iter().all(|queue| interrupts.watch(queue));
        let interrupts = has_interrupts.then_some(interrupts);
        let (spec, mtu, source_port) = (spec.clone(), spec.mtu.into(), FIRST_SOURCE_PORT);
        Ok(Self { name, spec, port, queues, interrupts, pool, mtu, source_port })
    }
}

/// One direction of the cable.
pub(super) struct Path<'a> {
    pub from: &'a mut End,
    pub to: &'a mut End,
    /// How long to wait for the link.
    pub timeout: Duration,
    /// How long to send at full rate.
    pub duration: Duration,
}

pub(super) struct Arrival {
    pub queue: usize,
    /// Whether the port said that the TCP or UDP checksum is good.
    pub verified: bool,
    pub was_resent: bool,
}

/// What became of a probe, in a sentence.
pub(super) type Fault = String;

impl Path<'_> {
    /// How long to wait for a frame.
    pub(super) fn patience(&self) -> Duration {
        self.timeout / 10
    }

    /// A small probe that asks for no offload.
    pub(super) fn probe(&mut self, version: Version, protocol: Protocol) -> Probe {
        self.from.source_port = self.from.source_port.checked_add(1).unwrap_or(FIRST_SOURCE_PORT);
        Probe {
            protocol,
            source: version.address(1),
            destination: version.address(2),
            source_mac: self.from.port.mac,
            destination_mac: self.to.port.mac,
            source_port: self.from.source_port,
            payload: SMALL_PAYLOAD,
            offload: Offload::None,
        }
    }

    pub(super) fn exchange(&mut self, probe: &Probe) -> Result<Arrival, Fault> {
        self.exchange_on(0, probe, self.patience())
    }

    pub(super) fn exchange_on(
        &mut self,
        queue: usize,
        probe: &Probe,
        patience: Duration,
    ) -> Result<Arrival, Fault> {
        self.send(queue, probe, &probe.frame())?;
        self.await_probe(queue, probe, None, patience)
    }

    /// Sends the probe with a wrong checksum, which the port may drop but must not call good. The
    /// intact probe follows it on the same queue, and so ends the wait.
    pub(super) fn exchange_after(
        &mut self,
        wrong: Checksum,
        probe: &Probe,
    ) -> Result<Arrival, Fault> {
        self.send(0, probe, &probe.frame_with_wrong(wrong))?;
        self.send(0, probe, &probe.frame())?;
        self.await_probe(0, probe, Some(wrong), self.patience())
    }

    pub(super) fn send(&mut self, queue: usize, probe: &Probe, frame: &[u8]) -> Result<(), Fault> {
        let (name, patience) = (self.from.name.clone(), self.patience());
        let mut mbuf = fill(self.from.pool, frame).ok_or("the packet buffers have run out")?;
        probe.request().into_iter().for_each(|offload| mbuf.request(offload));
        let queue = &mut self.from.queues[queue];
        let (mut unsent, refused, started) = (vec![mbuf], queue.refused(), Instant::now());
        while queue.send(&mut unsent) == 0 {
            if started.elapsed() > patience {
                return Err(format!("{name} has stopped sending, and does not take {probe}"));
            }
            std::thread::sleep(POLL);
        }
        if queue.refused() > refused {
            return Err(format!("{name}'s driver refuses {probe}"));
        }
        Ok(())
    }

    /// Waits for all of a probe that was sent on `queue`, and sends it again while it is missing.
    pub(super) fn await_probe(
        &mut self,
        queue: usize,
        probe: &Probe,
        wrong: Option<Checksum>,
        patience: Duration,
    ) -> Result<Arrival, Fault> {
        let (started, mut attempts) = (Instant::now(), 1);
        let mut has_come = vec![false; probe.payload];
        let may_be_unfilled = self.to.port.may_receive_unfilled_checksums();
        loop {
            // Read before the queues are, so that time spent off the CPU is not taken for a loss.
            let waited = started.elapsed();
            let mut frames = Vec::new();
            self.receive(|queue, mbuf| {
                frames.extend(probe.owns(mbuf.head()).then_some((queue, mbuf)))
            });
            for (queue, mbuf) in frames {
                let frame: Vec<_> = [mbuf.head()].into_iter().chain(mbuf.tail()).collect();
                let verified = mbuf.transport_checksum_good();
                match probe.verify(&frame.concat(), may_be_unfilled && verified) {
                    Ok(part) => has_come[part].fill(true),
                    Err(Damage::Wrong(checksum)) if wrong == Some(checksum) => {
                        self.check_not_passed(checksum, probe, &mbuf)?;
                    }
                    Err(damage) => return Err(format!("{probe} arrives with {damage}")),
                }
                if !has_come.contains(&false) {
                    return Ok(Arrival { queue, verified, was_resent: attempts > 1 });
                }
            }
            if waited > patience {
                let how = if has_come.contains(&true) {
                    "arrives only in part"
                } else {
                    "does not arrive"
                };
                return Err(format!("{probe} {how}"));
            }
            if waited > patience / ATTEMPTS * attempts && attempts < ATTEMPTS {
                attempts += 1;
                self.send(queue, probe, &probe.frame())?;
            }
            std::thread::sleep(POLL);
        }
    }

    fn check_not_passed(&self, wrong: Checksum, probe: &Probe, mbuf: &Mbuf) -> Result<(), Fault> {
        let is_passed = match wrong {
            Checksum::Ipv4Header => mbuf.ip_checksum_good(),
            Checksum::Transport => mbuf.transport_checksum_good(),
        };
        let fault =
            || format!("{} calls {probe} good that has {}", self.to.name, Damage::Wrong(wrong));
        if is_passed { Err(fault()) } else { Ok(()) }
    }

    /// Passes each frame that is waiting at the far end to `take`, with the number of its queue.
    pub(super) fn receive(&mut self, mut take: impl FnMut(usize, Mbuf)) {
        self.from.queues.iter_mut().for_each(|queue| _ = queue.advance());
        let mut burst = Vec::with_capacity(RECEIVE_BURST);
        for (index, queue) in self.to.queues.iter_mut().enumerate() {
            queue.receive(&mut burst);
            burst.drain(..).for_each(|mbuf| take(index, mbuf));
        }
    }
}

/// Copies a frame into an mbuf, or a chain of them.
fn fill(pool: Pool, mut bytes: &[u8]) -> Option<Mbuf> {
    let mut allocator = pool.allocator();
    let mut mbuf = allocator.allocate()?;
    while !bytes.is_empty() {
        let room = mbuf.append(bytes.len(), || allocator.allocate())?;
        room.copy_from_slice(bytes.split_off(..room.len())?);
    }
    Some(mbuf)
}
