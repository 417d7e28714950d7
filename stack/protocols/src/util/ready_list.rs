//! A round-robin queue of the sockets that have work waiting. Each socket is in it at most once.

use std::collections::VecDeque;

use fastsock_session::prefetch::{Access, prefetch};

/// A bitmap of this many words stays in the L1 cache.
const CACHED_WORDS: usize = 64;

#[derive(Default)]
pub(crate) struct ReadyList {
    order: VecDeque<u32>,
    /// A bit for each socket.
    listed: Vec<u64>,
    starved: Vec<u32>,
}

/// How a socket's turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    Done,
    /// The socket used up its quota, and has more to send.
    Again,
    /// The socket's port had no room.
    Starved,
}

impl ReadyList {
    #[inline]
    pub(crate) fn push(&mut self, index: u32) {
        if self.enlist(index) {
            self.order.push_back(index);
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<u32> {
        let index = self.order.pop_front()?;
        self.listed[index as usize / 64] &= !(1 << (index % 64));
        if self.listed.len() > CACHED_WORDS
            && let Some(&next) = self.order.front()
        {
            prefetch(&self.listed[next as usize / 64], Access::Read);
        }
        Some(index)
    }

    #[inline]
    pub(crate) fn peek(&self, nth: usize) -> Option<u32> {
        self.order.get(nth).copied()
    }

    pub(crate) fn len(&self) -> usize {
        self.order.len()
    }

    /// Queues the socket again if it has more to do. Returns whether it made progress.
    #[inline]
    pub(crate) fn end_turn(&mut self, index: u32, turn: Turn) -> bool {
        match turn {
            Turn::Again => self.push(index),
            Turn::Starved if self.enlist(index) => self.starved.push(index),
            _ => {}
        }
        turn != Turn::Starved
    }

    /// Moves the starved sockets to the front. Otherwise the same few sockets would always take all
    /// of a port's room.
    pub(crate) fn end_round(&mut self) {
        while let Some(index) = self.starved.pop() {
            self.order.push_front(index);
        }
    }

    #[inline]
    fn enlist(&mut self, index: u32) -> bool {
        let (word, bit) = (index as usize / 64, 1 << (index % 64));
        if word >= self.listed.len() {
            self.listed.resize(word + 1, 0);
        }
        let before = self.listed[word];
        self.listed[word] = before | bit;
        before & bit == 0
    }
}
