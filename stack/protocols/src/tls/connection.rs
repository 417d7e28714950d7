//! One TLS connection: rustls between a session's queues and TCP's, and the order in which a close
//! or a failure on one side is passed to the other.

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

/// The most plaintext in one record (RFC 8446 §5.1).
pub(super) const MAX_RECORD: usize = 1 << 14;
/// How long a handshake may take, and how long a closed connection waits for the peer's close.
const TIME_LIMIT: Duration = Duration::from_secs(100);
/// The most that a record adds to its plaintext, in the cipher suites on offer.
const RECORD_OVERHEAD: usize = 32;
/// How soon encryption is tried again when there was no memory for a single record.
const MEMORY_RETRY: Duration = Duration::from_millis(20);

pub(super) struct TlsConnection {
    pub socket: SocketId,
    pub tag: Tag,
    pub records: Records,
    tls: Connection,
    /// How far the program has asked to close, and how much of that has been passed on to TCP.
    requested: Intent,
    forwarded: Intent,
    /// The events that TCP has reported to us, and those that we have reported to the session.
    from_tcp: Events,
    reported: Events,
    /// The peer's `close_notify` has arrived, and all the data before it is delivered.
    peer_has_closed: bool,
    /// Set once TLS itself has failed. No more records are then processed.
    failure: Option<Errno>,
    give_up_at: Instant,
    /// The start of the time in which a closed connection has had nothing acknowledged.
    progress_at: Instant,
}

#[derive(Clone, Copy, Default)]
struct Events {
    connected: bool,
    peer_finished: bool,
    send_finished: bool,
    failure: Option<Errno>,
}

impl TlsConnection {
    pub(super) fn new(socket: SocketId, tag: Tag, tls: Connection, budget: &Budget) -> Self {
        let connected = matches!(tls, Connection::Server(_));
        let so_far = Events { connected, ..Events::default() };
        Self {
            socket,
            tag,
            records: Records::new(budget),
            tls,
            requested: Intent::Use,
            forwarded: Intent::Use,
            from_tcp: so_far,
            reported: so_far,
            peer_has_closed: false,
            failure: None,
            give_up_at: Instant::NEVER,
            progress_at: Instant::ZERO,
        }
    }

    pub(super) fn is_handshaking(&self) -> bool {
        self.tls.is_handshaking()
    }

    pub(super) fn request(&mut self, intent: Intent) {
        if intent > self.requested {
            self.requested = intent;
        }
    }

    pub(super) fn on_tcp_event(&mut self, event: Event) {
        match event {
            Event::Connected => self.from_tcp.connected = true,
            Event::PeerFinished => self.from_tcp.peer_finished = true,
            Event::SendFinished => self.from_tcp.send_finished = true,
            Event::Failed(errno) => self.from_tcp.failure = Some(errno),
            Event::Released => {}
        }
    }

    /// Decrypts, encrypts and passes on events. Returns the latest time at which to call it again.
    pub(super) fn serve(
        &mut self,
        now: Instant,
        tcp: &mut Tcp,
        sessions: &mut impl Sessions,
        counters: &mut Counters,
        plaintext: &mut [u8],
    ) -> Instant {
        if self.forwarded >= Intent::Close {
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
            self.request(Intent::Abort);
        }
        drop(stream);

        let is_late = now >= self.update_deadline(now, is_writing);
        if is_late && self.is_handshaking() {
            self.fail(Errno::TIMEDOUT, Counter::TlsTimeout, counters);
        }
        let intent = self.intent_for_tcp(is_delivered, is_writing, is_late);
        if intent > self.forwarded {
            self.forward(intent, tcp);
        }
        if self.records.has_made_room() || self.records.outgoing.len() > before {
            tcp.wake(self.socket);
        }
        if self.requested < Intent::Close {
            self.report_events(is_delivered || is_writing, sessions);
        }
        self.records.trim();
        let is_starved = is_writing && self.can_encrypt() && self.records.outgoing.is_empty();
        self.update_deadline(now, is_writing).min(if is_starved {
            now + MEMORY_RETRY
        } else {
            Instant::NEVER
        })
    }

    /// Whether the program has closed and the peer has acknowledged nothing for a long time. TCP
    /// has the same rule for a plain connection. `unsent` is the length of the outgoing queue at
    /// the start of this turn.
    fn is_stuck_orphan(&mut self, now: Instant, unsent: usize) -> bool {
        if self.requested < Intent::Close
            || unsent == 0
            || std::mem::take(&mut self.records.has_progressed)
        {
            self.progress_at = now;
        }
        now >= self.progress_at + TIME_LIMIT
    }

    /// Decrypts into the session's queue. Returns whether all that has arrived is delivered.
    fn decrypt(&mut self, stream: &mut impl Stream, counters: &mut Counters) -> bool {
        while !self.peer_has_closed {
            let mut reader = self.tls.reader();
            match reader.fill_buf() {
                Ok([]) => self.peer_has_closed = true,
                Ok(_) if self.requested >= Intent::Close || self.reported.failure.is_some() => {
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
                    // RFC 8446 §6.1: anyone on the path can forge a FIN, so it does not end the
                    // data.
                    if self.from_tcp.peer_finished {
                        self.fail(Errno::CONNRESET, Counter::TlsTruncated, counters);
                    }
                    break;
                }
                Err(_) => self.decrypt_records(counters),
            }
        }
        if self.peer_has_closed && self.is_handshaking() {
            self.fail(Errno::CONNRESET, Counter::TlsTruncated, counters);
        }
        self.records.incoming.clear();
        true
    }

    fn decrypt_records(&mut self, counters: &mut Counters) {
        let read = self.tls.read_tls(&mut self.records.incoming);
        let decrypted = match read {
            Ok(1..) => self.tls.process_new_packets().map(drop),
            _ => Err(rustls::Error::PeerSentOversizedRecord),
        };
        let Err(error) = decrypted else { return };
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

    /// Encrypts from the session's queue. Returns whether plaintext is still queued there.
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
        !self.is_handshaking() && self.forwarded == Intent::Use && self.error().is_none()
    }

    fn flush(&mut self) {
        while self.tls.wants_write() && self.tls.write_tls(&mut self.records.outgoing).is_ok() {}
    }

    fn error(&self) -> Option<Errno> {
        self.failure.or(self.from_tcp.failure)
    }

    fn fail(&mut self, errno: Errno, reason: Counter, counters: &mut Counters) {
        if self.failure.is_none() {
            self.failure = Some(errno);
            counters.count(reason);
        }
    }

    /// Updates and returns the time at which to give up. While there is data to send, TCP's limits
    /// apply instead, since a peer that answers probes may keep a zero window.
    fn update_deadline(&mut self, now: Instant, is_writing: bool) -> Instant {
        let is_closed = self.requested >= Intent::Close;
        let is_waiting = match self.is_handshaking() {
            true => is_closed || self.from_tcp.connected,
            false => is_closed && !is_writing && self.records.outgoing.is_empty(),
        };
        self.give_up_at = match is_waiting && self.error().is_none() {
            false => Instant::NEVER,
            true => self.give_up_at.min(now + TIME_LIMIT),
        };
        self.give_up_at
    }

    /// How far TCP should close now. A closed connection stays open in TCP until the peer has
    /// closed too: session tickets and the peer's `close_notify` may still arrive, and would draw a
    /// reset that destroys data on its way.
    fn intent_for_tcp(&self, is_delivered: bool, is_writing: bool, is_late: bool) -> Intent {
        let has_failed = self.error().is_some();
        let is_sent = !is_writing && !self.is_handshaking();
        match self.requested {
            Intent::Abort => Intent::Abort,
            // RFC 2525 §2.17: the peer must learn that its data was not read.
            Intent::Close if !is_delivered => Intent::Abort,
            Intent::Close if has_failed => Intent::Close,
            Intent::Close if is_writing => Intent::Use,
            Intent::Close if self.peer_has_closed || is_late || !is_sent => Intent::Close,
            // After a failure, the FIN follows the alert that gives the reason.
            _ if self.failure.is_some() => Intent::Finish,
            Intent::Close | Intent::Finish if is_sent => Intent::Finish,
            _ => Intent::Use,
        }
    }

    fn forward(&mut self, intent: Intent, tcp: &mut Tcp) {
        if intent != Intent::Abort && self.error().is_none() && !self.is_handshaking() {
            self.tls.send_close_notify();
            self.flush();
        }
        self.forwarded = intent;
        tcp.end(self.socket, intent);
    }

    /// Gives the session its new events. As in TCP, a failure waits behind undelivered data unless
    /// the program is writing; `may_fail` says that it need not wait.
    fn report_events(&mut self, may_fail: bool, sessions: &mut impl Sessions) {
        if self.reported.failure.is_some() {
            return;
        }
        let is_secure = !self.is_handshaking();
        let (tag, error, reported) = (self.tag, self.error(), &mut self.reported);
        let has_sent_all = self.from_tcp.send_finished && self.failure.is_none();
        for (has_come, was_reported, event) in [
            (is_secure, &mut reported.connected, Event::Connected),
            (is_secure && self.peer_has_closed, &mut reported.peer_finished, Event::PeerFinished),
            (has_sent_all, &mut reported.send_finished, Event::SendFinished),
        ] {
            if has_come && !std::mem::replace(was_reported, true) {
                sessions.event(tag, event);
            }
        }
        if let Some(errno) = error.filter(|_| may_fail) {
            reported.failure = Some(errno);
            sessions.event(tag, Event::Failed(errno));
        }
    }
}
