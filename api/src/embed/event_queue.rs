//! The events that wait for the program.

use std::collections::VecDeque;

use fastsock_protocols::boundary::sessions::Tag;

use super::sessions::{Event, Socket};

/// No socket has this tag.
const OTHER: Tag = Tag(0);

/// Nearly all events are [`Event::Received`]. Those are queued as one word each, since the CPU stalls
/// when it copies an enum whose fields it has just written.
#[derive(Default)]
pub(super) struct EventQueue {
    /// The socket that has received something, or [`OTHER`] for the next of `others`.
    order: VecDeque<Tag>,
    others: VecDeque<Event>,
}

impl EventQueue {
    #[inline]
    pub(super) fn push_received(&mut self, socket: Socket) {
        self.order.push_back(socket.tag());
    }

    pub(super) fn push(&mut self, event: Event) {
        self.order.push_back(OTHER);
        self.others.push_back(event);
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Event> {
        match self.order.pop_front()? {
            OTHER => self.others.pop_front(),
            tag => Some(Event::Received(Socket::of(tag))),
        }
    }

    /// The tag of the socket that the second event is for, if that is [`Event::Received`].
    #[inline]
    pub(super) fn second_receiver(&self) -> Option<Tag> {
        self.order.get(1).copied().filter(|&tag| tag != OTHER)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }
}

#[test]
fn events_of_both_kinds_keep_their_order() {
    let (mut random, mut queue) = (fastrand::Rng::with_seed(1), EventQueue::default());
    let mut model = VecDeque::new();
    for _ in 0..2000 {
        let (socket, is_received) =
            (Socket::of(Tag(random.u64(..3) << 32 | random.u64(..3))), random.bool());
        if random.bool() {
            let taken = queue.pop().map(|it| (it.socket(), matches!(it, Event::Received(_))));
            assert_eq!(taken, model.pop_front());
        } else {
            if is_received {
                queue.push_received(socket)
            } else {
                queue.push(Event::Room(socket))
            }
            model.push_back((socket, is_received));
        }
        assert_eq!(queue.is_empty(), model.is_empty());
    }
}
