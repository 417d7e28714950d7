//! With several lcores, a program hears that it is connected one turn late.
//!
//! By then the handshake's last ACK has left, and on a cable has arrived. Otherwise the program's
//! next connection, on another lcore, could overtake it in the server's accept queue.

use fastsock_protocols::boundary::sessions::Tag;

#[derive(Default)]
pub struct Connected {
    this_turn: Vec<Tag>,
    last_turn: Vec<Tag>,
}

impl Connected {
    pub fn hold(&mut self, tag: Tag) {
        self.this_turn.push(tag);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.this_turn.is_empty() && self.last_turn.is_empty()
    }

    /// For a session that has later news, which must not come first. Returns whether it was held.
    #[inline]
    pub fn take(&mut self, tag: Tag) -> bool {
        [&mut self.this_turn, &mut self.last_turn].into_iter().any(|tags| {
            tags.iter().position(|held| *held == tag).map(|at| tags.swap_remove(at)).is_some()
        })
    }

    /// Gives those that have waited a turn, and then `None` as it begins the next.
    #[inline]
    pub fn next_due(&mut self) -> Option<Tag> {
        self.last_turn.pop().or_else(|| {
            std::mem::swap(&mut self.this_turn, &mut self.last_turn);
            None
        })
    }
}
