//! One secured connection: rustls between a session's queues and TCP's, and the order in which
//! each side hears of the other's end.

use std::io::{BufRead, Write};
use std::time::Duration;

use fastsock_session::Errno;
use rustls::Connection;

use super::records::Records;
use crate::boundary::sessions::{Event, Sessions, SocketId, Stream, Tag};
use crate::counters::{Counter, Counters};
use crate::memory::Budget;
use crate::tcp::{Intent, Tcp};
use crate::util::time::Instant;

/// RFC 8446 §5.1.
pub const MAX_RECORD: usize = 1 << 14;
/// How long a handshake may take, and how long a closed connection waits for the peer's close.
const PATIENCE: Duration = Duration::from_secs(100);
/// The most that a record adds to its plaintext, in the cipher suites on offer.
const RECORD_OVERHEAD: usize = 32;
/// How soon encryption is tried again when there was no memory for a single record.
const MEMORY_RETRY: Duration = Duration::from_millis(20);

pub struct Link {
    pub socket: SocketId,
    pub tag: Tag,
    pub records: Records,
    tls: Connection,
    /// What the program has asked for, and what TCP has been asked for.
    wished: Intent,
    passed_on: Intent,
    /// Of TCP's events, and of the session's.
    heard: Milestones,
    told: Milestones,
    /// The peer's `close_notify` has come, and all before it is delivered.
    peer_has_closed: bool,
    /// TLS itself has failed, and takes no more records.
    failure: Option<Errno>,
    give_up_at: Instant,
    moved_at: Instant,
}

#[derive(Clone, Copy, Default)]
struct Milestones {
    connected: bool,
    peer_finished: bool,
    send_finished: bool,
    failure: Option<Errno>,
}

impl Link {
    pub fn new(socket: SocketId, tag: Tag, tls: Connection, budget: &Budget) -> Self {
        let connected = matches!(tls, Connection::Server(_));
        let so_far = Milestones { connected, ..Milestones::default() };
        Self {
            socket,
            tag,
            records: Records::new(budget),
            tls,
            wished: Intent::Use,
            passed_on: Intent::Use,
            heard: so_far,
            told: so_far,
            peer_has_closed: false,
            failure: None,
            give_up_at: Instant::NEVER,
            moved_at: Instant::ZERO,
        }
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.is_handshaking()
    }

    pub fn wish(&mut self, intent: Intent) {
        if intent > self.wished {
            self.wished = intent;
        }
    }

    pub fn hear(&mut self, event: Event) {
        match event {
            Event::Connected => self.heard.connected = true,
            Event::PeerFinished => self.heard.peer_finished = true,
            Event::SendFinished => self.heard.send_finished = true,
            Event::Failed(errno) => self.heard.failure = Some(errno),
            Event::Released => {}
        }
    }

    /// Does all that can be done, and returns when to be called again at the latest.
    pub fn serve(
        &mut self,
        now: Instant,
        tcp: &mut Tcp,
        sessions: &mut impl Sessions,
        counters: &mut Counters,
        plaintext: &mut [u8],
    ) -> Instant {
        if self.passed_on >= Intent::Close {
            return Instant::NEVER;
        }
        let mut stream = sessions.stream(self.tag);
        let is_delivered = self.decrypt(&mut stream, counters);
        let before = self.records.outgoing.len();
        let is_writing = self.encrypt(&mut stream, plaintext);
        if self.is_stuck_orphan(now, before)
            && (stream.is_send_memory_scarce() || (&mut self.records).is_send_memory_scarce())
        {
            counters.count(Counter::TcpNoMemory);
            self.wish(Intent::Abort);
        }
        drop(stream);

        let is_late = now >= self.watch(now, is_writing);
        if is_late && self.is_handshaking() {
            self.fail(Errno::TIMEDOUT, Counter::TlsTimeout, counters);
        }
        let intent = self.intent_for_tcp(is_delivered, is_writing, is_late);
        if intent > self.passed_on {
            self.pass_on(intent, tcp);
        }
        if self.records.has_made_room() || self.records.outgoing.len() > before {
            tcp.wake(self.socket);
        }
        if self.wished < Intent::Close {
            self.tell(is_delivered || is_writing, sessions);
        }
        self.records.trim();
        let is_starved = is_writing && self.can_encrypt() && self.records.outgoing.is_empty();
        self.watch(now, is_writing).min(if is_starved {
            now + MEMORY_RETRY
        } else {
            Instant::NEVER
        })
    }

    /// Whether the program has closed, and the peer has taken nothing for long. TCP has the same
    /// rule for a plain connection. `unsent` is how much it had not taken at the start of this turn.
    fn is_stuck_orphan(&mut self, now: Instant, unsent: usize) -> bool {
        if self.wished < Intent::Close || unsent == 0 || std::mem::take(&mut self.records.has_moved)
        {
            self.moved_at = now;
        }
        now >= self.moved_at + PATIENCE
    }

    /// Returns whether the program has been given all that has come so far.
    fn decrypt(&mut self, stream: &mut impl Stream, counters: &mut Counters) -> bool {
        while !self.peer_has_closed {
            let mut reader = self.tls.reader();
            match reader.fill_buf() {
                Ok([]) => self.peer_has_closed = true,
                Ok(_) if self.wished >= Intent::Close || self.told.failure.is_some() => {
                    self.records.incoming.clear();
                    return false;
                }
                Ok(bytes) => {
                    let (offered, taken) = (bytes.len(), stream.deliver(bytes));
                    reader.consume(taken);
                    if taken < offered {
                        return false;
                    }
                }
                Err(_) if self.failure.is_some() => break,
                Err(_) if self.records.incoming.is_empty() => {
                    // RFC 8446 §6.1: anyone on the path can forge a FIN, so it is no end of data.
                    if self.heard.peer_finished {
                        self.fail(Errno::CONNRESET, Counter::TlsTruncated, counters);
                    }
                    break;
                }
                Err(_) => self.open_records(counters),
            }
        }
        if self.peer_has_closed && self.is_handshaking() {
            self.fail(Errno::CONNRESET, Counter::TlsTruncated, counters);
        }
        self.records.incoming.clear();
        true
    }

    fn open_records(&mut self, counters: &mut Counters) {
        let read = self.tls.read_tls(&mut self.records.incoming);
        let opened = match read {
            Ok(1..) => self.tls.process_new_packets().map(drop),
            _ => Err(rustls::Error::PeerSentOversizedRecord),
        };
        let Err(error) = opened else { return };
        tracing::debug!("a TLS connection has failed: {error}");
        match error {
            rustls::Error::InvalidCertificate(_) => {
                self.fail(Errno::KEYREJECTED, Counter::TlsBadCertificate, counters);
            }
            rustls::Error::AlertReceived(_) => {
                self.fail(Errno::PROTO, Counter::TlsAlertReceived, counters);
            }
            _ => self.fail(Errno::PROTO, Counter::TlsProtocolError, counters),
        }
    }

    /// Returns whether the program has more queued.
    fn encrypt(&mut self, stream: &mut impl Stream, plaintext: &mut [u8]) -> bool {
        self.flush();
        let mut queued = stream.queued();
        while queued > 0
            && self.can_encrypt()
            && self.records.reserve_outgoing(queued.min(MAX_RECORD) + RECORD_OVERHEAD)
        {
            let record = &mut plaintext[..queued.min(MAX_RECORD)];
            stream.peek(0, record);
            let Ok(taken @ 1..) = self.tls.writer().write(record) else { break };
            stream.consume(taken);
            queued -= taken;
            self.flush();
        }
        queued > 0
    }

    fn can_encrypt(&self) -> bool {
        !self.is_handshaking() && self.passed_on == Intent::Use && self.error().is_none()
    }

    fn flush(&mut self) {
        while self.tls.wants_write() && self.tls.write_tls(&mut self.records.outgoing).is_ok() {}
    }

    fn error(&self) -> Option<Errno> {
        self.failure.or(self.heard.failure)
    }

    fn fail(&mut self, errno: Errno, reason: Counter, counters: &mut Counters) {
        if self.failure.is_none() {
            self.failure = Some(errno);
            counters.count(reason);
        }
    }

    /// Keeps the time limit up to date, and returns it. While there is data to send TCP's limits
    /// apply, since a peer may keep its window shut for as long as it answers.
    fn watch(&mut self, now: Instant, is_writing: bool) -> Instant {
        let is_closed = self.wished >= Intent::Close;
        let is_waiting = match self.is_handshaking() {
            true => is_closed || self.heard.connected,
            false => is_closed && !is_writing && self.records.outgoing.is_empty(),
        };
        self.give_up_at = match is_waiting && self.error().is_none() {
            false => Instant::NEVER,
            true => self.give_up_at.min(now + PATIENCE),
        };
        self.give_up_at
    }

    /// A closed connection stays open in TCP until the peer has closed too. Tickets and the peer's
    /// `close_notify` may still come, and would draw a reset that destroys data on its way.
    fn intent_for_tcp(&self, is_delivered: bool, is_writing: bool, is_late: bool) -> Intent {
        let has_failed = self.error().is_some();
        let is_sent = !is_writing && !self.is_handshaking();
        match self.wished {
            Intent::Abort => Intent::Abort,
            // RFC 2525 §2.17: the peer must learn that its data was not read.
            Intent::Close if !is_delivered => Intent::Abort,
            Intent::Close if has_failed => Intent::Close,
            Intent::Close if is_writing => Intent::Use,
            Intent::Close if self.peer_has_closed || is_late || !is_sent => Intent::Close,
            // After the alert that says why.
            _ if self.failure.is_some() => Intent::Finish,
            Intent::Close | Intent::Finish if is_sent => Intent::Finish,
            _ => Intent::Use,
        }
    }

    fn pass_on(&mut self, intent: Intent, tcp: &mut Tcp) {
        if intent != Intent::Abort && self.error().is_none() && !self.is_handshaking() {
            self.tls.send_close_notify();
            self.flush();
        }
        self.passed_on = intent;
        tcp.end(self.socket, intent);
    }

    /// As in TCP, a failure waits behind undelivered data unless the program is writing.
    fn tell(&mut self, may_fail: bool, sessions: &mut impl Sessions) {
        if self.told.failure.is_some() {
            return;
        }
        let is_secure = !self.is_handshaking();
        let (tag, error, told) = (self.tag, self.error(), &mut self.told);
        let has_sent_all = self.heard.send_finished && self.failure.is_none();
        for (has_come, was_told, event) in [
            (is_secure, &mut told.connected, Event::Connected),
            (is_secure && self.peer_has_closed, &mut told.peer_finished, Event::PeerFinished),
            (has_sent_all, &mut told.send_finished, Event::SendFinished),
        ] {
            if has_come && !std::mem::replace(was_told, true) {
                sessions.event(tag, event);
            }
        }
        if let Some(errno) = error.filter(|_| may_fail) {
            told.failure = Some(errno);
            sessions.event(tag, Event::Failed(errno));
        }
    }
}
