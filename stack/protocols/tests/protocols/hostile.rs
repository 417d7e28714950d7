//! Seeded random input must not make the host panic or spin, corrupt a stream or leak a socket.

use fastrand::Rng;
use fastsock_session::{Options, Protocol, TcpState};

use crate::harness::peer::{ACK, CWR, ECE, FIN, Peer, RST, SYN, Segment, ack, lone_host};
use crate::harness::samples::{repair, samples};
use crate::harness::{SERVER, SERVER_V6, if_pinned, millis, noise, secs};

/// `HOSTILE_SEEDS` asks for a longer run.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("HOSTILE_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

/// A number that is usually at or near one of `marks`, the boundaries of the stack's checks.
fn near(random: &mut Rng, marks: &[i32]) -> i32 {
    let mark = marks[random.usize(..marks.len())];
    mark.wrapping_add(match random.u8(..10) {
        0..5 => 0,
        5..7 => random.i32(-2..=2),
        7..9 => random.i32(-3000..3000),
        _ => random.i32(..) >> random.u8(..16),
    })
}

#[test]
fn hostile_segments() {
    // The byte at a given offset is always the same on both sides, so any stream can be checked.
    let stream = noise(0, 1 << 16);
    let bytes = |from: i32, count: usize| -> Vec<u8> {
        (0..count).map(|at| stream[(from as usize).wrapping_add(at) % stream.len()]).collect()
    };
    for seed in seeds(400) {
        let mut random = Rng::with_seed(seed);
        let [receive_buffer, send_buffer] = [(); 2].map(|()| 1 << random.u8(13..18));
        let mut peer =
            Peer::listening(Options { receive_buffer, send_buffer, ..Options::default() });
        peer.scale = random.bool().then(|| random.u8(..16));
        let has_stamps = random.bool();
        peer.offers_sack = random.u8(..4) > 0;
        let syn = ack(-1, 0).flags(if random.bool() { SYN } else { SYN | ECE | CWR });
        peer.connect_with(Segment { stamp: has_stamps.then_some((0, 0)), ..syn });
        peer.net.b.close(peer.listener);
        let (session, mut written, mut sent, mut acked, mut expected) = (peer.session, 0, 0, 0, 0);
        for step in 0..300 {
            let answers = match random.u8(..100) {
                0 if random.bool() => {
                    peer.net.b.shutdown(session);
                    peer.wait(millis(0))
                }
                0..6 => peer.wait(millis(random.u64(..500))),
                6..10 => {
                    peer.net.b.set_room(session, random.usize(..20_000));
                    peer.wait(millis(0))
                }
                10..20 => {
                    let count = random.usize(..8000);
                    written += count as i32;
                    peer.write(&bytes(written - count as i32, count))
                }
                _ => {
                    let read = peer.net.b[session].received.len() as i32;
                    let edge = read + receive_buffer as i32;
                    let seq = near(&mut random, &[expected, expected, expected, edge]);
                    let ack = near(&mut random, &[acked, sent, written]);
                    let flags = match random.u8(..150) {
                        0 => random.u8(..),
                        1..3 => FIN | ACK,
                        3..15 => ACK | random.u8(..) & (ECE | CWR),
                        _ => ACK,
                    };
                    let window = [0, 1, 60_000, random.u16(..)][random.usize(..4)];
                    let payload =
                        bytes(seq, [0, 0, 1, 1000, random.usize(..9000)][random.usize(..5)]);
                    acked = if (acked..=sent).contains(&ack) { ack } else { acked };
                    let mut edge = || near(&mut random, &[acked, acked + 1000, sent - 1000, sent]);
                    let sack = [(); 3].map(|()| (edge(), edge()))[..random.usize(..4)].to_vec();
                    let stamp =
                        has_stamps.then(|| (near(&mut random, &[step]) as u32, random.u32(..)));
                    let stamp = stamp.filter(|(value, _)| (*value as i32) < step + 5);
                    let ecn = random.u8(..4);
                    peer.send(Segment { flags, seq, ack, window, payload, sack, stamp, ecn })
                }
            };
            for answer in answers.iter().filter(|answer| answer.flags & (RST | SYN) == 0) {
                assert!(answer.payload == bytes(answer.seq, answer.payload.len()), "seed {seed}");
                (sent, expected) =
                    (sent.max(answer.end() + i32::from(answer.flags & FIN)), answer.ack);
            }
        }
        let received = &peer.net.b[session].received;
        assert!(*received == bytes(0, received.len()), "seed {seed}");
        let info = peer.net.b.info(session);
        let is_live = info.bytes_in_flight > 0 && info.state != TcpState::Closed as u32;
        assert!(
            !is_live || !peer.wait(secs(if_pinned(13, 121))).is_empty(),
            "seed {seed} stopped retransmitting"
        );
        peer.net.b.close(session);
        peer.wait(secs(300));
        assert_eq!(peer.net.b.states(), [], "seed {seed}");
    }
}

#[test]
fn damaged_frames() {
    let samples = samples();
    for seed in seeds(20) {
        let (mut net, mut random) = (lone_host(), Rng::with_seed(seed));
        let mut sockets =
            [SERVER, SERVER_V6].map(|address| net.b.listen(address).unwrap()).to_vec();
        sockets.push(net.b.bind(Protocol::Udp, "[::]:80").unwrap());
        for _ in 0..3000 {
            let mut frame = samples[random.usize(..samples.len())].clone();
            for _ in 0..random.u8(..4) {
                let at = random.usize(..frame.len().min(110));
                frame[at] = [random.u8(..), 0, 1, 44, 58, 255][random.usize(..6)];
            }
            if random.u8(..8) == 0 {
                frame.truncate(random.usize(..frame.len()));
            }
            repair(&mut frame);
            net.inject(&[frame]);
            net.run_for(millis(random.u64(..5)));
        }
        let causes = net.b.host.counters().filter(|(_, count)| *count > 0).count();
        assert!(causes >= 15, "the damage reached only {causes} checks");
        sockets.into_iter().for_each(|socket| net.b.close(socket));
        net.run_for(secs(100));
        assert_eq!((net.b.states(), net.b.host.next_deadline()), (vec![], None), "seed {seed}");
    }
}
