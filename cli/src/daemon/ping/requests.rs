//! A ping's recent requests, and what has become of each.

use std::collections::VecDeque;
use std::time::Duration;

use fastsock_protocols::net::ping::{Answer, AnswerKind};
use fastsock_protocols::util::time::Instant;

use super::wording;
use crate::ping::protocol::Event;

/// More requests than can be sent within the longest timeout, and fewer than there are sequence
/// numbers.
const REMEMBERED: usize = 8192;

#[derive(Default)]
pub(super) struct Requests {
    /// The newest is first, so a request's index is the number that were sent after it.
    recent: VecDeque<Request>,
    /// The sequence numbers that have had neither an answer nor a timeout, oldest first, each with
    /// the time at which it expires.
    waiting: VecDeque<(u16, Duration)>,
    pub sent: u64,
    pub replied: u64,
}

struct Request {
    /// The time on the lcores' clock, or `None` if it could not be sent.
    sent_at: Option<Instant>,
    has_reply: bool,
}

impl Requests {
    /// As in ping(8), the first is 1.
    pub(super) fn next_sequence(&self) -> u16 {
        (self.sent + 1) as u16
    }

    pub(super) fn add(&mut self, sent_at: Option<Instant>, expiry: Duration) {
        self.waiting.extend(sent_at.map(|_| (self.next_sequence(), expiry)));
        self.recent.truncate(REMEMBERED - 1);
        self.recent.push_front(Request { sent_at, has_reply: false });
        self.sent += 1;
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Returns `None` if no recent request has the answer's sequence number.
    pub(super) fn answer(&mut self, answer: Answer) -> Option<Event> {
        let Answer { at, sequence: seq, from, kind } = answer;
        let request = self.recent.get_mut((self.sent as u16).wrapping_sub(seq).into())?;
        let time_ms = at.nanos_since(request.sent_at?) as f64 / 1e6;
        self.waiting.retain(|&(waiting, _)| waiting != seq);
        let error = match kind {
            AnswerKind::Reply { bytes, ttl, is_intact } => {
                let duplicate = std::mem::replace(&mut request.has_reply, true);
                self.replied += u64::from(!duplicate);
                let corrupt = !is_intact;
                return Some(Event::Reply { seq, from, bytes, ttl, time_ms, duplicate, corrupt });
            }
            AnswerKind::Error { kind, code, mtu } => wording::icmp_error(from, kind, code, mtu),
            AnswerKind::Unresolved { next_hop } => wording::unresolved(next_hop),
        };
        Some(Event::Error { seq, from: Some(from), error })
    }

    /// Gives up on the oldest request, if it is due. A later reply to it still counts.
    pub(super) fn expire(&mut self, now: Duration) -> Option<Event> {
        let &(seq, _) = self.waiting.front().filter(|(_, expiry)| *expiry <= now)?;
        self.waiting.pop_front();
        Some(Event::Timeout { seq })
    }
}

#[test]
fn answers_find_their_requests_after_the_sequence_numbers_wrap() {
    let mut requests = Requests::default();
    for second in 1..=65_537 {
        let expiry = Duration::from_secs(second + 2);
        requests.add(Some(Instant::ZERO + Duration::from_secs(second)), expiry);
        requests.expire(Duration::from_secs(second));
    }
    let mut reply = |sequence| {
        let kind = AnswerKind::Reply { bytes: 64, ttl: 64, is_intact: true };
        let (at, from) = (Instant::ZERO + Duration::from_secs(65_538), [198, 18, 0, 2].into());
        match requests.answer(Answer { at, sequence, from, kind })? {
            Event::Reply { time_ms, duplicate, .. } => Some((time_ms, duplicate)),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(reply(1), Some((1000.0, false)));
    assert_eq!(reply(1), Some((1000.0, true)));
    assert_eq!(reply(65_535), Some((3000.0, false)), "it is late");
    assert_eq!(reply(2), None, "it has yet to be sent again");
    assert_eq!((requests.replied, requests.recent.len()), (2, REMEMBERED));
    assert_eq!(requests.expire(Duration::MAX), Some(Event::Timeout { seq: 0 }));
    assert!(!requests.is_waiting());
}
