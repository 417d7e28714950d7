//! The faults of smoltcp's socket that `docs/tcp.md` lists, by number. No engine may have them.

use fastsock_protocols::boundary::sessions::Event;
use fastsock_session::{Errno, Options};

use crate::harness::peer::{ACK, FIN, Peer, RST, SYN, ack};
use crate::harness::{millis, noise, secs};

/// A connection whose program reads nothing.
fn not_reading(receive_buffer: u32) -> Peer {
    let mut peer = Peer::connected(Options { receive_buffer, ..Options::default() });
    peer.net.b.set_room(peer.session, 0);
    peer
}

#[test]
fn fault_1_data_past_the_ring_is_refused() {
    const RING: usize = 128 << 10;
    let (mut peer, bytes) = (not_reading(RING as u32), noise(1, 2 * RING));
    // This segment would be within the SYN-ACK's window if that were taken as scaled.
    peer.send(ack(RING as i32 + 5000, 0).data(&[0xbd; 1000]));
    assert_eq!(peer.net.b.counter("tcp_out_of_window"), 1);
    for (index, part) in bytes.chunks(1000).enumerate() {
        peer.send(ack(index as i32 * 1000, 0).data(part));
    }
    peer.net.b.set_room(peer.session, usize::MAX);
    peer.wait(millis(1));
    assert!(peer.net.b[peer.session].received == bytes[..RING]);
}

#[test]
fn fault_2_duplicate_acks_do_not_stall_a_fin() {
    let mut peer = Peer::connected(Options::default());
    peer.net.b.shutdown(peer.session);
    assert_eq!(peer.wait(millis(0))[0].flags, FIN | ACK);
    for window in [60_000, 60_000, 60_000, 60_000, 0, 0, 1, 0, 1] {
        peer.send(ack(0, 0).window(window));
    }
    assert_eq!(peer.wait(millis(250))[0].flags, FIN | ACK);
}

#[test]
fn fault_3_a_window_that_shrinks_and_reopens_stalls_nothing() {
    let mut peer = Peer::connected(Options::default());
    assert_eq!(peer.write(&[7; 2000]).len(), 2);
    peer.send(ack(0, 1000).window(0));
    peer.send(ack(0, 1000));
    let again = peer.wait(millis(250));
    assert_eq!((again[0].seq, again[0].end()), (1000, 2000));
}

#[test]
fn fault_4_a_closing_sender_still_takes_window_updates_and_duplicate_acks() {
    let mut peer = Peer::connected(Options::default());
    peer.send(ack(0, 0).flags(FIN | ACK).window(0));
    peer.write(&[7; 2000]);
    peer.net.b.close(peer.session);
    assert!(peer.wait(millis(10)).iter().all(|segment| segment.payload.is_empty()));
    assert_eq!(peer.send(ack(1, 0)).len(), 2, "the window update lets the data out");
    let again: Vec<_> = (0..3).flat_map(|_| peer.send(ack(1, 0))).collect();
    assert_eq!((again[0].seq, again[0].end()), (0, 1000));
    assert_eq!(peer.send(ack(1, 2000))[0].flags, FIN | ACK);
}

#[test]
fn fault_5_only_an_exact_reset_counts() {
    let mut peer = Peer::connected(Options::default());
    assert_eq!(peer.send(ack(100, 0).flags(RST))[0].flags, ACK, "RFC 5961 §3.2");
    assert_eq!(peer.send(ack(200, 0).flags(RST)), [], "challenges are rationed");
    peer.wait(secs(1));
    assert_eq!(peer.send(ack(100, 0).flags(SYN))[0].flags, ACK, "RFC 5961 §4.2");
    assert_eq!(peer.net.b.failure(peer.session), None);
    peer.send(ack(0, 0).flags(RST));
    assert_eq!(peer.net.b.failure(peer.session), Some(Errno::CONNRESET));
}

#[test]
fn fault_5_an_ack_of_unsent_data_is_refused() {
    let mut peer = Peer::connected(Options::default());
    let sent = peer.write(&[7; 20_000]).last().unwrap().end();
    assert!(sent < 20_000);
    peer.send(ack(0, 20_000));
    assert_eq!(peer.net.b.counter("tcp_bad_ack"), 1);
    assert_eq!(peer.send(ack(0, sent))[0].seq, sent);
}

#[test]
fn fault_5_a_fin_beyond_the_window_is_not_the_end() {
    let (mut peer, bytes) = (not_reading(8192), noise(2, 9000));
    peer.send(ack(0, 0).data(&bytes[..8000]));
    let last = ack(8000, 0).flags(FIN | ACK).data(&bytes[8000..]);
    assert_eq!(peer.send(last.clone())[0].ack, 8192);
    peer.net.b.set_room(peer.session, usize::MAX);
    peer.wait(millis(1));
    assert!(!peer.net.b.saw(peer.session, Event::PeerFinished));
    peer.send(last);
    assert!(peer.net.b.saw(peer.session, Event::PeerFinished));
    assert!(peer.net.b[peer.session].received == bytes);
}

#[test]
fn data_with_an_overtaken_ack_is_kept() {
    let mut peer = Peer::connected(Options::default());
    peer.write(b"hello");
    peer.send(ack(3, 5).data(b"def"));
    peer.send(ack(0, 0).data(b"abc"));
    assert_eq!(peer.net.b[peer.session].received, b"abcdef");
}

#[test]
fn acks_after_a_timeout_carry_the_newest_sequence_number() {
    let mut peer = Peer::connected(Options::default());
    peer.write(&[7; 2000]);
    assert_eq!(peer.wait(millis(250)).last().unwrap().end(), 1000);
    assert_eq!(peer.send(ack(10, 0).data(b"early"))[0].seq, 2000);
}

#[test]
fn a_finished_connection_keeps_unread_data_for_ever() {
    let mut peer = not_reading(8192);
    peer.net.b.shutdown(peer.session);
    peer.wait(millis(1));
    peer.send(ack(0, 1).flags(FIN | ACK).data(b"last words"));
    peer.wait(secs(1000));
    peer.net.b.set_room(peer.session, 100);
    peer.wait(millis(1));
    assert_eq!(peer.net.b[peer.session].received, b"last words");
    assert!(peer.net.b.saw(peer.session, Event::PeerFinished));
}
