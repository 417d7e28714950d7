//! The daemon's side of `fastsock ping`: a thread that decides when to send and when to stop.

mod requests;
mod wording;

use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastsock_protocols::net::ping::{Echo, MAX_WAITING_ANSWERS};
use fastsock_runtime::control::{Pinger, Stack};
use serde_json::json;

use super::streaming::is_asked_to_end;
use crate::control::{self, Reply};
use crate::ping::protocol::{Event, LONGEST_TIMEOUT, PingRequest, SHORTEST_INTERVAL, Started};
use requests::Requests;

/// This thread polls for answers, because waking it would cost the lcores a system call. An lcore
/// notes when each one arrives, so polling adds nothing to the round-trip time.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// While no request awaits an answer, only duplicates and late answers can come.
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) fn serve(stack: &Stack, client: &UnixStream, request: &PingRequest) -> Result<()> {
    let pinger = match start(stack, request) {
        Ok(pinger) => pinger,
        Err(reason) => return control::send(client, &Reply::Err(reason)),
    };
    let started = Started { host: pinger.host_name().into(), source: pinger.source };
    control::send(client, &Reply::Ok(json!(started)))?;
    // No timeout is needed, since a slow reader blocks only this thread, which then sends nothing.
    client.set_write_timeout(None)?;

    let (mut requests, began) = (Requests::default(), Instant::now());
    let (count, deadline) = (request.count.unwrap_or(u64::MAX), request.deadline);
    let mut send_at = Duration::ZERO;
    loop {
        // The time is read first, so that an answer that has come is never taken for a timeout.
        let now = began.elapsed();
        let answers = std::iter::from_fn(|| pinger.take_answer()).take(MAX_WAITING_ANSWERS);
        let mut events: Vec<_> = answers.filter_map(|answer| requests.answer(answer)).collect();
        events.extend(std::iter::from_fn(|| requests.expire(now)));
        events.iter().try_for_each(|event| control::send(client, event))?;

        // As in ping(8), a deadline turns the count into one of replies.
        let has_more = if deadline.is_some() { requests.replied } else { requests.sent } < count;
        let is_over = match deadline {
            Some(deadline) => !has_more || now >= deadline,
            None => !has_more && !requests.is_waiting(),
        };
        if is_over {
            return control::send(client, &Event::Done);
        }
        if has_more && now >= send_at {
            control::send(client, &Event::Request)?;
            let seq = requests.next_sequence();
            let sent = pinger.send(seq);
            let now = began.elapsed();
            requests.add(sent.as_ref().ok().copied(), now + request.timeout);
            if let Err(error) = sent {
                control::send(client, &Event::Error { seq, from: None, error })?;
            }
            // A thread that was held up does not catch up in a burst.
            let next = send_at.saturating_add(request.interval);
            send_at = if next > now { next } else { now.saturating_add(request.interval) };
        }
        let poll = if requests.is_waiting() { POLL_INTERVAL } else { IDLE_POLL_INTERVAL };
        let due = [has_more.then_some(send_at), deadline].into_iter().flatten().min();
        let wait = due.map_or(POLL_INTERVAL, |due| due.saturating_sub(began.elapsed()).min(poll));
        if is_asked_to_end(client, wait)? {
            return Ok(());
        }
    }
}

fn start<'s>(stack: &'s Stack, request: &PingRequest) -> Result<Pinger<'s>, String> {
    if request.interval < SHORTEST_INTERVAL || request.timeout > LONGEST_TIMEOUT {
        return Err(format!(
            "give an interval of {SHORTEST_INTERVAL:?} or more, and a timeout of \
             {LONGEST_TIMEOUT:?} or less"
        ));
    }
    let &PingRequest { destination, source, size, ttl, dont_fragment, .. } = request;
    let host = stack.host(request.host.as_deref()).map_err(|refusal| refusal.reason)?;
    let echo = Echo { destination, source, port: None, size, ttl, dont_fragment };
    host.ping(echo, request.port.as_deref())
}
