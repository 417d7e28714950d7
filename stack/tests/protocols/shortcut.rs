//! The smoltcp engine's two ways into a session's queue: straight, and through smoltcp's ring.

use fastsock_session::Options;
use fastsock_stack::host_config::TcpEngine;
use fastsock_stack::seam::Event;

use crate::harness::peer::{ACK, FIN, Peer, ack};
use crate::harness::{millis, noise};

fn smoltcp_peer(receive_buffer: u32) -> Peer {
    let options = Options { receive_buffer, ..Options::default() };
    let mut peer = Peer::listening_on(TcpEngine::Smoltcp, options);
    peer.offers_sack = true;
    peer.connect();
    peer
}

#[test]
fn acks_and_sack_blocks_count_the_bytes_that_smoltcp_never_saw() {
    let (mut peer, bytes) = (smoltcp_peer(0), noise(1, 10_000));
    let mut send = |at: usize| peer.send(ack(at as i32, 0).data(&bytes[at..at + 2000])).remove(0);
    assert_eq!(send(0).ack, 2000);
    let early = send(6000);
    assert_eq!((early.ack, early.sack), (2000, vec![(6000, 8000)]));
    assert_eq!([2000, 4000, 8000].map(|at| send(at).ack), [4000, 8000, 10_000]);
    assert_eq!(peer.write(b"thanks")[0].ack, 10_000);
    assert!(peer.net.b[peer.session].received == bytes);
}

#[test]
fn the_ring_takes_over_when_the_queue_is_full() {
    let (mut peer, bytes) = (smoltcp_peer(8192), noise(2, 18_000));
    peer.net.b.set_room(peer.session, 0);
    let send = |peer: &mut Peer, at: usize| {
        peer.send(ack(at as i32, 0).data(&bytes[at..at + 2000])).remove(0).window
    };
    let windows = [0, 2000, 4000, 6000, 8000, 10_000].map(|at| send(&mut peer, at));
    assert_eq!(windows, [8192, 8192, 8192, 8192, 6192, 4192]);
    assert_eq!(peer.net.b[peer.session].unread.len(), 8000);

    peer.net.b.set_room(peer.session, usize::MAX);
    peer.wait(millis(1));
    assert_eq!([12_000, 14_000].map(|at| send(&mut peer, at)), [8192; 2]);
    peer.net.b.set_room(peer.session, 0);
    send(&mut peer, 16_000);
    assert_eq!(peer.net.b[peer.session].unread.len(), 2000, "it goes straight again");
    peer.net.b.set_room(peer.session, usize::MAX);
    assert!(peer.net.b[peer.session].received == bytes);
}

#[test]
fn the_window_closes_when_the_program_has_no_memory() {
    let (mut peer, bytes) = (smoltcp_peer(8192), noise(3, 6000));
    peer.send(ack(0, 0).data(&bytes[..2000]));
    peer.net.b.exhaust_memory(peer.session);
    let mut send = |at: usize| peer.send(ack(at as i32, 0).data(&bytes[at..at + 2000])).remove(0);
    assert_eq!([2000, 4000].map(|at| send(at).window), [6192, 4192]);
    peer.net.b.set_room(peer.session, usize::MAX);
    peer.wait(millis(1));
    assert!(peer.net.b[peer.session].received == bytes);
}

#[test]
fn a_refused_segment_leaves_nothing_in_the_queue() {
    let mut peer = smoltcp_peer(0);
    peer.send(ack(0, 0).data(b"abc"));
    let mut damaged = peer.frame(&ack(3, 0).data(b"damaged"));
    *damaged.last_mut().unwrap() ^= 1;
    peer.net.inject(&[damaged]);
    peer.send(ack(3, 5000).data(b"acknowledges too much"));
    peer.send(ack(6, 0).data(b"ghi"));
    peer.send(ack(1, 0).data(b"bcdef"));
    assert_eq!(peer.net.b[peer.session].received, b"abcdefghi");
}

#[test]
fn a_fin_counts_behind_data_that_went_straight() {
    let mut peer = smoltcp_peer(0);
    peer.send(ack(0, 0).data(b"abc"));
    peer.send(ack(3, 0).flags(FIN | ACK).data(b"def"));
    assert!(peer.net.b.saw(peer.session, Event::PeerFinished));
    assert_eq!(peer.write(b"bye")[0].ack, 7);
    assert_eq!(peer.net.b[peer.session].received, b"abcdef");
}
