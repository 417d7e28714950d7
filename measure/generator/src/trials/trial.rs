//! Running a trial: giving each queue its plan, sampling, and waiting for the last frames.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::Generator;
use super::outcome::{Assignment, Counts, Sample, Trial};
use super::plan::{Length, Plan, Port};
use super::sender::{SendPlan, Sender};
use super::worker::{Lcores, Recognition};
use crate::time::{LONGEST_SPAN, MILLISECOND, Nanos, nanos};
use crate::traffic::replay::Replay;
use crate::traffic::signature::Signature;
use crate::traffic::{Cycle, ETHERNET_OVERHEAD, Frames, Load, PREAMBLE_AND_GAP, Profile};

const SAMPLE_EVERY: Nanos = 1000 * MILLISECOND;
/// How soon an interruption is noticed.
const WAKE_EVERY: Nanos = 100 * MILLISECOND;
/// How often to ask whether a trial is over. Each snapshot takes the workers off their ports for a
/// moment.
const POLL_INTERVAL: Nanos = 20 * MILLISECOND;
/// Time for every worker to be told when to start.
const START_DELAY: Nanos = 2 * MILLISECOND;
/// The lowest rate, in frames per second.
const SLOWEST: f64 = 0.001;

pub trait Watcher {
    fn is_interrupted(&self) -> bool;

    /// Whether to call [`Watcher::sample`] each second.
    fn wants_samples(&self) -> bool {
        false
    }

    fn sample(&mut self, _: Sample) {}
}

impl<C: Lcores> Generator<C> {
    /// Fails if this profile cannot be sent, and returns its frames' mean size.
    pub fn check(&self, profile: &Profile) -> Result<f64> {
        profile.check(self.options.ipv6)?;
        let sizes = profile.sizes(self.options.ipv6);
        let largest = sizes.iter().copied().max().unwrap_or_default();
        for flow in &self.flows {
            for port in [&self.ports[flow.from], &self.ports[flow.to]] {
                // A captured frame may have a VLAN tag, which the MTU does not count.
                let tag = if matches!(profile, Profile::Replay(_)) { 4 } else { 0 };
                ensure!(
                    largest <= usize::from(port.mtu) + ETHERNET_OVERHEAD + tag,
                    "a frame of {largest} bytes is too large for {}: set its `mtu` to {} or more",
                    port.name,
                    largest - ETHERNET_OVERHEAD
                );
            }
            Frames::new(profile, &flow.headers, self.options.cached)?;
        }
        Ok(Cycle::even(&sizes).mean_size())
    }

    pub fn run(&mut self, plan: &Plan, watcher: &mut impl Watcher) -> Result<Trial> {
        self.check(&plan.profile)?;
        self.tag += 2;
        let (cycle, pps) = self.schedule(plan)?;
        let (assignments, send_plans): (Vec<_>, Vec<_>) =
            self.send_plans(plan, cycle, pps)?.into_iter().unzip();
        let is_replay = matches!(plan.profile, Profile::Replay(_));
        self.prepare_receivers(&assignments, &send_plans, &plan.profile);

        let overflows_at_rest = self.of_receivers(C::uncounted_overflows);
        let missed_at_rest = self.of_receivers(C::missed);
        let start = self.lcores.now() + START_DELAY;
        // A replay has no warm-up, since its frames have no signature to tell the warm-up's by.
        let begin = start + if is_replay { 0 } else { nanos(plan.warm_up) };
        self.start_senders(assignments.clone(), send_plans, start, begin);
        let due_to_end = match (plan.length, pps) {
            (Length::Time(span), _) => begin + nanos(span),
            (Length::Frames(count), Some(pps)) => {
                begin + ((count as f64 / pps * 1e9) as Nanos).min(LONGEST_SPAN)
            }
            (Length::Frames(_), None) => begin,
        };
        self.lcores.pause(begin.saturating_sub(self.lcores.now()));
        // This thread may wake late, so it reads the drops again only if there was a warm-up, whose
        // drops must be left out.
        let missed = if begin == start { missed_at_rest } else { self.of_receivers(C::missed) };
        let overflows = if begin == start {
            overflows_at_rest
        } else {
            self.of_receivers(C::uncounted_overflows)
        };
        let first = self.count(&assignments);
        let stopped = self.watch(&first, due_to_end, watcher);
        let last = self.await_last_frames(&stopped);
        self.lcores.each(|worker, _| worker.in_trial = false);

        let name = |port: usize| self.ports[port].name.clone();
        let names: Vec<_> = self.flows.iter().map(|it| [name(it.from), name(it.to)]).collect();
        let trial = last.trial(&names);
        // If our own ring has overflowed by an unknown amount, no loss can be laid to the device.
        let receiver_missed = if self.of_receivers(C::uncounted_overflows) > overflows {
            trial.total.lost
        } else {
            self.of_receivers(C::missed).saturating_sub(missed)
        };
        Ok(Trial {
            load_pps: pps.map(|pps| pps * self.flows.len() as f64),
            cores: stopped.loads_since(&first),
            receiver_missed,
            warm_up_lost: Some(
                last.warm_up_lost().saturating_sub(missed.saturating_sub(missed_at_rest)),
            ),
            ..trial
        })
    }

    /// A count's sum over the receiving ports. A port that only sends cannot drop the trial's frames.
    fn of_receivers(&self, count: fn(&C, usize) -> u64) -> u64 {
        let receives = |port: &usize| self.flows.iter().any(|flow| flow.to == *port);
        (0..self.ports.len()).filter(receives).map(|port| count(&self.lcores, port)).sum()
    }

    /// The frames' spacing, and how many each direction sends in a second.
    fn schedule(&self, plan: &Plan) -> Result<(Cycle, Option<f64>)> {
        let sizes = plan.profile.sizes(self.options.ipv6);
        let cycle = Cycle::even(&sizes);
        let on_the_wire = |rate: f64| rate / 8.0 / (cycle.mean_size() + PREAMBLE_AND_GAP as f64);
        let pps = match (plan.load, &plan.profile) {
            (Load::Frames(pps), _) => pps,
            (Load::L1(rate), _) => on_the_wire(rate),
            (Load::L2(rate), _) => rate / 8.0 / cycle.mean_size(),
            (Load::ShareOfLine(share), _) => {
                let unknown =
                    "a virtual port has no line rate to take a share of: give --line-rate";
                on_the_wire(share * self.line_rate().context(unknown)?)
            }
            (Load::Unpaced, _) => return Ok((cycle, None)),
            (Load::Captured, Profile::Replay(capture)) => {
                let gaps = capture.gaps()?;
                let pps = gaps.len() as f64 / gaps.iter().map(|gap| gap.as_secs_f64()).sum::<f64>();
                return Ok((Cycle::with_gaps(&sizes, &gaps), Some(pps.max(SLOWEST))));
            }
            (Load::Captured, _) => {
                anyhow::bail!("only a capture has a rate of its own: give --pcap")
            }
        };
        ensure!(pps >= SLOWEST, "that rate is under a frame in 1000 s: give a higher one");
        Ok((cycle, Some(pps)))
    }

    /// A plan for each queue that sends. A sender's number is its index in the list.
    fn send_plans(
        &self,
        plan: &Plan,
        cycle: Cycle,
        pps: Option<f64>,
    ) -> Result<Vec<(Assignment, SendPlan)>> {
        let (cycle, mut send_plans) = (Arc::new(cycle), Vec::new());
        for (index, flow) in self.flows.iter().enumerate() {
            let frames = Frames::new(&plan.profile, &flow.headers, self.options.cached)?;
            // One queue keeps a capture's order.
            let is_replay = matches!(plan.profile, Profile::Replay(_));
            let queues = if is_replay { 1 } else { self.ports[flow.from].queues };
            let replay = match &plan.profile {
                Profile::Replay(capture) if !self.options.count_all => {
                    Some(Arc::new(Replay::new(capture.clone())))
                }
                _ => None,
            };
            for queue in 0..queues {
                let number =
                    u8::try_from(send_plans.len()).context("over 256 queues cannot send")?;
                let (queues, queue_number) = (queues as u64, queue as u64);
                let length = match plan.length {
                    Length::Frames(count) => {
                        Length::Frames(count / queues + u64::from(queue_number < count % queues))
                    }
                    time => time,
                };
                let send_plan = SendPlan {
                    frames: frames.clone(),
                    cycle: cycle.clone(),
                    pps: pps.map(|pps| pps / queues as f64),
                    length,
                    overtime: plan.overtime,
                    probes: self.options.probes,
                    origin: Signature::origin(self.tag, number),
                    warm_up_origin: Signature::origin(self.tag + 1, number),
                    replay: replay.clone(),
                };
                send_plans.push((
                    Assignment { flow: index, from: flow.from, to: flow.to, queue },
                    send_plan,
                ));
            }
        }
        Ok(send_plans)
    }

    fn prepare_receivers(
        &mut self,
        assignments: &[Assignment],
        send_plans: &[SendPlan],
        profile: &Profile,
    ) {
        let router_made = match profile {
            Profile::Replay(capture) => Some(capture.has_router_made()),
            _ => None,
        };
        let goes_anywhere = self.options.keep_macs || self.options.fields.destination_mac.is_some();
        let expectation = |(index, port): (usize, &Port)| {
            let senders = (0..=u8::MAX).zip(assignments).filter(|(_, it)| it.to == index);
            let senders: Vec<_> = senders.map(|(number, _)| number).collect();
            let replay = senders.first().and_then(|&it| send_plans[usize::from(it)].replay.clone());
            let mac = (!goes_anywhere).then_some(port.mac);
            let recognition = match (replay, router_made) {
                (Some(replay), _) => Recognition::Replayed { mac, replay },
                (None, Some(has_router_made)) => Recognition::Addressed { mac, has_router_made },
                (None, None) => Recognition::Signed(self.tag),
            };
            (recognition, senders)
        };
        let expectations: Vec<_> = self.ports.iter().enumerate().map(expectation).collect();
        self.lcores.each(move |worker, _| {
            worker.in_trial = true;
            for port_queue in &mut worker.port_queues {
                let (recognition, senders) = &expectations[port_queue.port];
                port_queue.prepare(recognition.clone(), senders);
            }
        });
    }

    fn start_senders(
        &mut self,
        places: Vec<Assignment>,
        send_plans: Vec<SendPlan>,
        start: Nanos,
        begin: Nanos,
    ) {
        self.lcores.each(move |worker, _| {
            for port_queue in &mut worker.port_queues {
                let is_ours =
                    |it: &Assignment| (it.from, it.queue) == (port_queue.port, port_queue.queue);
                let send_plan =
                    places.iter().position(is_ours).map(|index| send_plans[index].clone());
                port_queue.sender = send_plan.map(|send_plan| Sender::new(send_plan, start, begin));
            }
        });
    }

    fn count(&mut self, assignments: &[Assignment]) -> Counts {
        Counts::gather(assignments, self.lcores.each(|worker, now| worker.snapshot(now)))
    }

    /// Takes samples until sending has stopped, and returns the counts at that time.
    fn watch(
        &mut self,
        first: &Counts,
        mut due_to_end: Nanos,
        watcher: &mut impl Watcher,
    ) -> Counts {
        let mut previous = first.clone();
        let mut next_sample =
            if watcher.wants_samples() { first.at + SAMPLE_EVERY } else { Nanos::MAX };
        loop {
            let now = self.lcores.now();
            if watcher.is_interrupted() {
                due_to_end = due_to_end.min(now);
                self.lcores.each(move |worker, _| {
                    let senders = worker
                        .port_queues
                        .iter_mut()
                        .filter_map(|port_queue| port_queue.sender.as_mut());
                    senders.for_each(|sender| sender.end_by(now));
                });
            }
            let next_poll =
                if now > due_to_end { now + POLL_INTERVAL } else { due_to_end + START_DELAY };
            let next_poll = next_poll.min(next_sample);
            self.lcores.pause(next_poll.saturating_sub(now).min(WAKE_EVERY));
            let now = self.lcores.now();
            if now < next_poll {
                continue;
            }
            let counts = self.count(&first.assignments);
            if now >= next_sample {
                watcher.sample(counts.sample(first, &previous));
                next_sample += (now - next_sample + 1).next_multiple_of(SAMPLE_EVERY);
                previous = counts.clone();
            }
            if counts.is_sending_done() {
                return counts;
            }
        }
    }

    /// Waits until no frame is in flight, since earlier counts would show false loss.
    fn await_last_frames(&mut self, stopped: &Counts) -> Counts {
        loop {
            // Even with every frame back, this pause lets their duplicates come.
            self.lcores.pause(POLL_INTERVAL);
            let counts = self.count(&stopped.assignments);
            let quiet_since = counts.last_arrival().max(stopped.at);
            if counts.is_all_back() || counts.at >= quiet_since + nanos(self.options.wait) {
                return counts;
            }
        }
    }
}
