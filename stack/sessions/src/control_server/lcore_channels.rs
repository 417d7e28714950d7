//! Sending the control server's messages to the lcores, and waiting for their answers.

use crossbeam::channel::{Receiver, select};
use fastsock_session::Errno;

use crate::lcore_channel::LcoreSender;
use crate::message::{Answer, Change, Message};

pub(crate) struct LcoreChannel {
    pub messages: LcoreSender<Message>,
    pub answers: Receiver<Answer>,
}

pub(super) struct LcoreChannels {
    pub all: Vec<LcoreChannel>,
    /// Disconnects when the control server is to stop.
    pub stopped: Receiver<()>,
}

impl LcoreChannels {
    /// Sends a message to the lcores that it concerns, one after another. Returns the first error.
    pub(super) fn send(&self, message: Message) -> Answer {
        let concerned = match &message {
            Message::Change(
                _,
                Change::AddToken(_, id) | Change::RemoveToken(id) | Change::RawWrite(id),
            ) => std::slice::from_ref(&self.all[id.lcore(self.all.len())]),
            _ => &self.all[..],
        };
        concerned.iter().map(|channel| self.ask(channel, message.clone())).fold(Ok(()), Result::and)
    }

    fn ask(&self, channel: &LcoreChannel, message: Message) -> Answer {
        channel.messages.send(message).map_err(|_| Errno::NETDOWN)?;
        select! {
            recv(channel.answers) -> answer => answer.unwrap_or(Err(Errno::NETDOWN)),
            recv(self.stopped) -> _ => Err(Errno::NETDOWN),
        }
    }
}
