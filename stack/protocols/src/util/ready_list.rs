//! The sockets that have work waiting, in turn, each at most once.

use std::collections::VecDeque;

#[derive(Default)]
pub struct ReadyList {
    order: VecDeque<u32>,
    listed: Vec<bool>,
    starved: Vec<u32>,
}

/// How a socket's turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Done,
    /// It used up its share, and has more to send.
    Again,
    /// Its port had no room.
    Starved,
}

impl ReadyList {
    #[inline]
    pub fn push(&mut self, index: u32) {
        if self.enlist(index) {
            self.order.push_back(index);
        }
    }

    pub fn pop(&mut self) -> Option<u32> {
        let index = self.order.pop_front()?;
        self.listed[index as usize] = false;
        Some(index)
    }

    pub fn len(&self) -> usize {
        self.order.len()
    }

    /// Lists the socket again if need be. Returns whether it got anything done.
    pub fn end_turn(&mut self, index: u32, turn: Turn) -> bool {
        match turn {
            Turn::Again => self.push(index),
            Turn::Starved if self.enlist(index) => self.starved.push(index),
            _ => {}
        }
        turn != Turn::Starved
    }

    /// Those that found no room go first next time, or the same few would always take it.
    pub fn end_round(&mut self) {
        while let Some(index) = self.starved.pop() {
            self.order.push_front(index);
        }
    }

    #[inline]
    fn enlist(&mut self, index: u32) -> bool {
        let index = index as usize;
        if index >= self.listed.len() {
            self.listed.resize(index + 1, false);
        }
        !std::mem::replace(&mut self.listed[index], true)
    }
}
