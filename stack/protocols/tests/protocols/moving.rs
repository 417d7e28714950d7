//! When a connection leaves smoltcp for the native engine, and when it stays.

use std::time::Duration;

use fastsock_protocols::host_config::TcpEngine::{self, Auto, Native, Smoltcp};
use fastsock_protocols::summary::MoveReason;
use fastsock_session::{Congestion, Options};

use crate::harness::peer::{CWR, ECE, Peer, SYN, ack};
use crate::harness::{Cable, Pair, SERVER, millis, noise, secs};

fn connected(engine: TcpEngine, cable: Cable) -> (Pair, usize, usize) {
    let mut net = Pair::with(0, |config| config.tcp.engine = engine);
    net.cable = cable;
    let (client, server) = net.connection(SERVER);
    (net, client, server)
}

fn near() -> Cable {
    Cable { delay: Duration::from_micros(10), ..Cable::default() }
}

fn transfer(net: &mut Pair, client: usize, server: usize, length: usize) {
    let (bytes, before) = (noise(1, length), net.b[server].received.len());
    net.a.write(client, &bytes);
    net.run_until(|net| net.b[server].received.len() == before + length);
    assert!(net.b[server].received[before..] == bytes);
}

#[track_caller]
fn assert_moved(net: &Pair, client: usize, reason: MoveReason, counter: &str) {
    assert_eq!((net.a.engine(client), net.a.counter(counter)), ((Native, Some(reason)), 1));
}

#[test]
fn smoltcp_carries_a_busy_connection_on_a_clean_path_to_its_end() {
    assert_eq!(TcpEngine::default(), Auto);
    let (mut net, client, server) = connected(Auto, near());
    for _ in 0..20 {
        transfer(&mut net, client, server, 200_000);
        net.run_for(millis(500));
    }
    net.a.shutdown(client);
    net.b.shutdown(server);
    net.run_for(secs(5));
    assert_eq!([net.a.engine(client), net.b.engine(server)], [(Smoltcp, None); 2]);
}

#[test]
fn a_connection_is_not_hindered_by_what_the_last_left_in_smoltcps_socket() {
    let (mut net, mut random) =
        (Pair::with(0, |it| it.tcp.engine = Auto), fastrand::Rng::with_seed(1));
    net.cable = near();
    let listener = net.b.listen(SERVER).unwrap();
    for round in 0..60 {
        let client = net.a.connect(SERVER);
        net.run_for(millis(1));
        let server = net.b.accept(listener);
        // The first connections leave more than a SYN's window in all, and get no ACK for it.
        if round >= 16 {
            transfer(&mut net, client, server, random.choice([1, 4095, 4096, 200_000]).unwrap());
        }
        assert_eq!([net.a.engine(client), net.b.engine(server)], [(Smoltcp, None); 2]);
        // An abort leaves bytes in flight, and a close leaves acknowledged ones.
        net.a.write(client, &noise(2, random.usize(..100_000)));
        if round < 16 || random.bool() {
            net.a.abort(client)
        } else {
            net.a.close(client)
        }
        net.run_for(millis(5));
        net.b.close(server);
        net.run_for(millis(5));
    }
    assert_eq!(["tcp_retransmitted", "tcp_moved_for_rings"].map(|it| net.a.counter(it)), [0; 2]);
}

#[test]
fn a_loss_moves_both_ends_and_only_the_lost_segment_is_retransmitted() {
    let (mut net, client, server) = connected(Auto, near());
    net.directions[1].to_lose = 1;
    transfer(&mut net, client, server, 100_000);
    assert_moved(&net, client, MoveReason::Loss, "tcp_moved_for_loss");
    assert_eq!(net.b.engine(server), (Native, Some(MoveReason::Reordering)));
    assert_eq!(["tcp_retransmitted", "tcp_retransmit_timeout"].map(|it| net.a.counter(it)), [1, 0]);
}

#[test]
fn a_lost_tail_is_probed_for_as_soon_as_on_the_native_engine() {
    let [moved, native] = [Auto, Native].map(|engine| {
        let (mut net, client, server) = connected(engine, Cable { delay: millis(5), ..near() });
        net.directions[1].to_lose = 3;
        let began = net.now;
        transfer(&mut net, client, server, 4000);
        assert_eq!((net.a.engine(client).0, net.a.counter("tcp_retransmit_timeout")), (Native, 0));
        net.now - began
    });
    assert!(moved.abs_diff(native) < millis(2), "{moved:?} and {native:?}");
}

#[test]
fn a_lost_tail_is_retransmitted_although_every_turn_is_late() {
    let (mut net, client, server) = connected(Auto, near());
    net.directions[1].to_lose = 3;
    net.a.write(client, &[7; 4000]);
    for _ in 0..30 {
        net.now = net.now + millis(10);
        net.step();
    }
    assert_eq!(net.b[server].received.len(), 4000);
}

#[test]
fn an_ecn_mark_moves_both_ends() {
    let (mut net, client, server) = connected(Auto, Cable { marking: 1.0, ..near() });
    transfer(&mut net, client, server, 100_000);
    assert_moved(&net, client, MoveReason::Ecn, "tcp_moved_for_ecn");
    assert_eq!(net.b.engine(server), (Native, Some(MoveReason::Ecn)));
}

#[test]
fn a_long_path_outgrows_the_ring() {
    let (mut net, client, server) = connected(Auto, Cable { delay: millis(10), ..near() });
    let began = net.now;
    transfer(&mut net, client, server, 16 << 20);
    assert_moved(&net, client, MoveReason::Rings, "tcp_moved_for_rings");
    assert!(net.now - began < millis(500), "the ring alone would take 1.3 s");
}

#[test]
fn an_idle_connection_moves_without_a_frame_and_then_holds_nothing() {
    let (mut net, client, server) = connected(Auto, near());
    transfer(&mut net, client, server, 100_000);
    net.settle();
    let frames = net.frames_sent;
    assert!(net.a.host.connection_memory() > 0);
    net.run_for(secs(5));
    assert_moved(&net, client, MoveReason::Idle, "tcp_moved_for_idle");
    assert_eq!((net.frames_sent, net.a.host.connection_memory()), (frames, 0));
    assert_eq!(net.a.host.next_deadline(), None);
    transfer(&mut net, client, server, 100_000);
}

#[test]
fn asking_for_bbr_moves_a_connection_with_data_in_flight() {
    let (mut net, client, server) = connected(Auto, near());
    net.a.write(client, &[7; 50_000]);
    net.run_until(|net| net.a.info(client).bytes_in_flight > 0);
    net.a.set_options(client, Options { congestion: Congestion::Bbr, ..net.a.options });
    net.run_until(|net| net.b[server].received.len() == 50_000);
    assert_moved(&net, client, MoveReason::Bbr, "tcp_moved_for_bbr");
    assert_eq!(net.a.counter("tcp_retransmitted"), 0);
}

#[test]
fn a_pinned_connection_stays_through_loss_and_idleness() {
    for engine in [Smoltcp, Native] {
        let (mut net, client, server) = connected(engine, near());
        net.cable.loss = 0.02;
        transfer(&mut net, client, server, 1 << 20);
        net.run_for(secs(5));
        assert_eq!([net.a.engine(client), net.b.engine(server)], [(engine, None); 2]);
    }
}

#[test]
fn every_engine_has_timestamps_paws_ecn_and_an_initial_window_of_ten() {
    for engine in TcpEngine::ALL {
        let mut peer = Peer::listening_on(engine, Options::default());
        peer.connect_with(ack(-1, 0).flags(SYN | ECE | CWR).stamp(1000, 0));
        let first = peer.write(&[7; 50_000]);
        assert_eq!(first.len(), 10, "{engine:?}");
        assert!(first.iter().all(|it| it.ecn == 2 && it.stamp.is_some()), "{engine:?}");
        peer.send(ack(0, 0).stamp(999, 0).data(b"old"));
        peer.send(ack(0, 0).stamp(1001, 0).data(b"new"));
        assert_eq!(peer.net.b[peer.session].received, b"new", "{engine:?}");
        assert_eq!(peer.net.b.counter("tcp_old_timestamp"), 1);
    }
}
