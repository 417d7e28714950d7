//! The door's conversations with the lcores.

use crossbeam::channel::{Receiver, select};
use fastsock_session::Errno;

use crate::lcore_channel::LcoreSender;
use crate::message::{Answer, Change, Message};

pub struct Line {
    pub messages: LcoreSender<Message>,
    pub answers: Receiver<Answer>,
}

pub struct Lines {
    pub all: Vec<Line>,
    /// Hangs up when the door is to stop.
    pub stopped: Receiver<()>,
}

impl Lines {
    /// Tells the lcores that it concerns, one after another. The answer is the first refusal, or
    /// else the one that they all gave.
    pub fn tell(&self, message: Message) -> Answer {
        let concerned = match &message {
            Message::Change(_, Change::Pin(_, id) | Change::Unpin(id) | Change::Spoil(id)) => {
                std::slice::from_ref(&self.all[id.lcore(self.all.len())])
            }
            Message::Change(_, Change::Pause) => &self.all[1..],
            _ => &self.all[..],
        };
        concerned.iter().map(|line| self.ask(line, message.clone())).fold(Ok(0), Result::and)
    }

    fn ask(&self, line: &Line, message: Message) -> Answer {
        line.messages.send(message).map_err(|_| Errno::NETDOWN)?;
        select! {
            recv(line.answers) -> answer => answer.unwrap_or(Err(Errno::NETDOWN)),
            recv(self.stopped) -> _ => Err(Errno::NETDOWN),
        }
    }
}
