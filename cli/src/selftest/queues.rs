//! Whether frames come to the queue that the stack expects, and wake its lcore.

use std::time::{Duration, Instant};

use fastsock_dpdk::RxInterrupts;
use fastsock_session::Protocol::{self, Udp};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::path::{Fault, Path};
use super::probe::{PROTOCOLS, Probe, Version};
use super::report::Finding;

/// Enough that a fair hash leaves no queue empty.
const FLOWS_PER_QUEUE: usize = 32;
const WAKES_PER_QUEUE: usize = 8;

pub(super) fn rss(path: &mut Path, version: Version) -> Finding {
    let (name, queues) = (path.to.name.clone(), path.to.queues.len());
    if queues == 1 {
        return Finding::skipped(format!("{name} has one queue"));
    } else if !path.to.port.features.rss {
        return Finding::skipped(format!("{name} has no RSS"));
    }
    let (flows, mut shares, mut mispredicted) = (FLOWS_PER_QUEUE * queues, vec![0; queues], [0; 2]);
    for (protocol, mispredicted) in PROTOCOLS.into_iter().zip(&mut mispredicted) {
        for number in 0..flows {
            let probe = flow(path, version, protocol, number);
            let queue = match path.exchange(&probe) {
                Ok(arrival) => arrival.queue,
                Err(fault) => return Finding::failed(fault, format!("set `queues = 1` on {name}")),
            };
            shares[queue] += 1;
            let expected = path.to.port.rss.as_ref().map(|hash| hash.queue_of(&probe.frame()));
            *mispredicted += usize::from(expected.is_some_and(|it| it != queue));
        }
    }
    let [tcp, udp] = mispredicted;
    let fault = if shares.contains(&0) {
        format!("some queues get nothing: the flows are spread as {shares:?}")
    } else if path.to.port.rss.is_none() {
        "the driver does not tell its hash, so the queues cannot be predicted".to_owned()
    } else if tcp + udp > 0 {
        format!(
            "of {flows} flows each, {tcp} of TCP and {udp} of UDP come to another queue than predicted"
        )
    } else {
        return Finding::ok(format!(
            "every flow comes to the predicted queue, spread as {shares:?}"
        ));
    };
    let remedy = format!(
        "lcores will hand some frames to each other, which costs speed; if `handed_off` rises fast \
         under your traffic, try one lcore for {name}"
    );
    Finding::warning(fault, remedy)
}

pub(super) fn interrupts(path: &mut Path) -> Finding {
    let name = path.to.name.clone();
    let Some(mut interrupts) = path.to.interrupts.take() else {
        return Finding::skipped(format!("{name} is polled"));
    };
    let rounds = WAKES_PER_QUEUE * path.to.queues.len();
    let silent =
        (0..rounds).find_map(|number| silent_queue(path, &mut interrupts, number).transpose());
    path.to.interrupts = Some(interrupts);
    match silent {
        None => Finding::ok(format!("each of {rounds} frames wakes the lcore")),
        Some(Ok(queue)) => Finding::warning(
            format!("a frame on queue {queue} raises no interrupt"),
            "set `idle = \"poll\"`, or the first frame after a pause waits for some milliseconds",
        ),
        Some(Err(fault)) => Finding::failed(fault, "set `idle = \"poll\"`"),
    }
}

/// Sleeps as an lcore does while one frame comes. Returns its queue if it raised no interrupt.
fn silent_queue(
    path: &mut Path,
    interrupts: &mut RxInterrupts,
    number: usize,
) -> Result<Option<usize>, Fault> {
    let probe = flow(path, Version::Ipv4, Udp, number);
    interrupts.arm();
    path.receive(|_, _| {});
    let has_woken =
        path.send(0, &probe, &probe.frame()).map(|()| sleep(interrupts, path.patience()));
    interrupts.disarm();
    let has_woken = has_woken?;
    let arrival = path.await_probe(0, &probe, None, path.patience())?;
    Ok((!has_woken && !arrival.was_resent).then_some(arrival.queue))
}

/// Returns whether an interrupt came. A tap's signals end a `poll` early.
fn sleep(interrupts: &RxInterrupts, patience: Duration) -> bool {
    let started = Instant::now();
    loop {
        let left = Timespec::try_from(patience.saturating_sub(started.elapsed())).ok();
        match poll(&mut [PollFd::new(interrupts, PollFlags::IN)], left.as_ref()) {
            Err(rustix::io::Errno::INTR) => {}
            outcome => return outcome.is_ok_and(|ready| ready > 0),
        }
    }
}

/// A probe of its own flow. The addresses vary too, for cards that hash UDP without its ports.
fn flow(path: &mut Path, version: Version, protocol: Protocol, number: usize) -> Probe {
    let host = (number as u16).wrapping_mul(40503);
    Probe { source: version.address(host), ..path.probe(version, protocol) }
}
