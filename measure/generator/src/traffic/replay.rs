//! Telling a replayed capture's frames from all others, and from their own duplicates.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::capture::Capture;
use super::fingerprint::fingerprints;

/// One direction's replay in one trial, which its sender and its receiving queues share.
pub(crate) struct Replay {
    capture: Arc<Capture>,
    sent: AtomicU64,
    /// The number of frames received in each class.
    received: Box<[AtomicU64]>,
}

/// How far a replay has come: whole passes over the capture, and frames of the next pass.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    passes: u64,
    frames: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Match {
    New,
    /// More such frames have come than were sent.
    Duplicate,
    Unknown,
}

impl std::fmt::Debug for Replay {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "a replay of {:?}", self.capture)
    }
}

impl Replay {
    pub(crate) fn new(capture: Arc<Capture>) -> Self {
        let received = (0..capture.index.classes.len()).map(|_| AtomicU64::new(0)).collect();
        Self { capture, sent: AtomicU64::new(0), received }
    }

    /// Publishes the number of frames sent. Call it before the port is given the frames.
    #[inline]
    pub(crate) fn set_sent(&self, frames: u64) {
        self.sent.store(frames, Ordering::Release);
    }

    /// How far the sender has come. Call it after fetching the frames that are to be counted.
    #[inline]
    pub(crate) fn position(&self) -> Position {
        let (sent, length) = (self.sent.load(Ordering::Acquire), self.capture.frames.len() as u64);
        Position { passes: sent / length, frames: (sent % length) as u32 }
    }

    #[inline]
    pub(crate) fn count(&self, frame: &[u8], position: Position) -> Match {
        let index = &self.capture.index;
        let found = fingerprints(frame).map(|it| index.classes.get(&it).map(|&it| it as usize));
        let classes = || found.into_iter().flatten();
        let is_awaited = |class: usize| {
            let members = index.members(class);
            let in_this_pass = members.partition_point(|&number| number < position.frames);
            let sent = position.passes * members.len() as u64 + in_this_pass as u64;
            self.received[class].load(Ordering::Relaxed) < sent
        };
        if found == [None, None] {
            Match::Unknown
        } else if classes().all(is_awaited) {
            classes().for_each(|class| _ = self.received[class].fetch_add(1, Ordering::Relaxed));
            Match::New
        } else {
            Match::Duplicate
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::traffic::tests::pcap;

    const TCP: u8 = 6;
    pub(crate) const UDP: u8 = 17;

    /// A packet from 198.18.0.`source`, with 40 bytes after the IP header. TCP's header takes 24 of
    /// them.
    pub(crate) fn packet(protocol: u8, source: u8) -> Vec<u8> {
        let ip =
            [0x45, 0, 0, 60, 0, 1, 0x40, 0, 64, protocol, 0, 0, 198, 18, 0, source, 198, 18, 1, 2];
        let mut body: Vec<u8> = (1..=40).collect();
        body[12] = 0x60;
        [&[2; 12][..], &[8, 0], &ip, &body].concat()
    }

    fn ipv6_packet() -> Vec<u8> {
        [&[2; 12][..], &[0x86, 0xdd, 0x60, 0, 0, 0, 0, 20, UDP, 64], &[1; 32], &[7; 20]].concat()
    }

    fn replay(frames: &[Vec<u8>], sent: u64) -> impl Fn(&[u8]) -> Match + use<> {
        let replay = Replay::new(Capture::parse(&pcap(1, frames)).unwrap().into());
        replay.set_sent(sent);
        move |frame| replay.count(frame, replay.position())
    }

    fn changed(frame: &[u8], offsets: &[usize]) -> Vec<u8> {
        let mut frame = frame.to_vec();
        offsets.iter().for_each(|&offset| frame[offset] ^= 0x80);
        frame
    }

    #[test]
    fn a_frame_is_known_after_what_devices_do_to_it() {
        let (tcp, udp, icmp, ipv6) = (packet(TCP, 2), packet(UDP, 2), packet(1, 2), ipv6_packet());
        let other = vec![9; 60];
        let count = replay(&[&tcp, &udp, &icmp, &ipv6, &other].map(Vec::clone), 1000);
        let tagged = |frame: &[u8]| [&frame[..12], &[0x81, 0, 0, 5], &frame[12..]].concat();
        let cases = [
            ("routed and remarked", changed(&udp, &[0, 6, 15, 22, 24])),
            ("routed IPv6", changed(&ipv6, &[0, 6, 15, 17, 21])),
            ("source NAT", changed(&udp, &[29, 34, 40])),
            ("destination NAT", changed(&tcp, &[33, 36, 50])),
            ("NAT of an echo", changed(&icmp, &[29, 36, 38])),
            ("clamped MSS, window and ECN", changed(&tcp, &[47, 48, 56])),
            ("tagged", tagged(&tagged(&tcp))),
            ("tagged, and not IP", tagged(&other)),
            ("padded", [&udp[..], &[0xff; 4]].concat()),
        ];
        for (what, frame) in cases {
            assert_eq!(count(&frame), Match::New, "{what}");
        }
    }

    #[test]
    fn frames_that_only_look_alike_are_unknown() {
        let (tcp, udp, ipv6) = (packet(TCP, 2), packet(UDP, 2), ipv6_packet());
        let count = replay(&[&tcp, &udp, &ipv6].map(Vec::clone), 1000);
        let mut reset = tcp.clone();
        reset[47] ^= 0x04;
        let cases = [
            ("another identification", changed(&udp, &[19])),
            ("a later fragment", changed(&udp, &[21])),
            ("other hosts", changed(&udp, &[29, 33])),
            ("other ports", changed(&ipv6, &[54, 56])),
            ("another payload", changed(&ipv6, &[73])),
            ("another sequence number", changed(&tcp, &[41])),
            ("a firewall's reset", reset),
            ("another protocol", packet(1, 2)),
        ];
        for (what, frame) in cases {
            assert_eq!(count(&frame), Match::Unknown, "{what}");
        }
    }

    #[test]
    fn no_frame_counts_more_often_than_it_was_sent() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let sources: Vec<_> = (0..random.usize(1..12)).map(|_| random.u8(..4)).collect();
            let frames: Vec<_> = sources.iter().map(|&source| packet(UDP, source)).collect();
            let sent = random.usize(..40);
            let count = replay(&frames, sent as u64);
            let mut left: Vec<_> = sources.iter().cycle().take(sent).collect();
            for _ in 0..60 {
                let source = random.choice(&sources).unwrap();
                let awaited = left.iter().position(|it| *it == source).map(|it| left.remove(it));
                let expected = if awaited.is_some() { Match::New } else { Match::Duplicate };
                assert_eq!(count(&packet(UDP, *source)), expected);
            }
        }
    }

    #[test]
    fn any_frame_is_known_as_itself_and_none_panics() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..3000 {
            let mut frame = random.choice([packet(TCP, 2), packet(1, 2), ipv6_packet()]).unwrap();
            (0..4).for_each(|_| frame[random.usize(12..60)] = random.u8(..));
            let count = replay(&[frame.clone()], 1);
            assert_eq!(count(&frame), Match::New);
            assert_ne!(count(&frame[..random.usize(..frame.len())]), Match::New);
        }
    }
}
