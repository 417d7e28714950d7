//! Congestion control in virtual time: goodput, window growth and the sharing of a bottleneck.

use std::time::Duration;

use fastsock_protocols::host_config::TcpEngine;
use fastsock_session::{Congestion, Options};

use crate::harness::{Cable, Pair, SERVER, millis, sack_engine, secs};

const RATE: u64 = 100_000_000;
/// The most payload that the bottleneck can carry in full frames, in bit/s.
const GOODPUT: f64 = RATE as f64 * 1448.0 / 1538.0;

/// Starts flows from `a` to `b` that always have data to send. Returns each flow's two sessions.
fn flows(cable: Cable, options: &[Options]) -> (Pair, Vec<(usize, usize)>) {
    let mut net = Pair::with(1, |config| config.tcp.engine = sack_engine());
    net.cable = Cable { loss: 0.0, ..cable };
    let connect = |(port, options): (u16, &Options)| {
        (net.a.options, net.b.options) = (*options, *options);
        net.connection(&format!("198.18.0.2:{port}"))
    };
    let ends: Vec<_> = (80..).zip(options).map(connect).collect();
    net.cable = cable;
    ends.iter().for_each(|(client, _)| net.a.keep_full(*client, usize::MAX));
    (net, ends)
}

/// Each flow's share of the bottleneck, after `warm_up`.
fn shares(net: &mut Pair, ends: &[(usize, usize)], warm_up: Duration, span: Duration) -> Vec<f64> {
    net.run_for(warm_up);
    let before: Vec<_> = ends.iter().map(|(_, server)| net.b[*server].received.len()).collect();
    net.run_for(span);
    let bytes =
        ends.iter().zip(before).map(|((_, server), before)| net.b[*server].received.len() - before);
    bytes.map(|bytes| bytes as f64 * 8.0 / span.as_secs_f64() / GOODPUT).collect()
}

fn bottleneck(round_trip: Duration, queue: u32) -> Cable {
    Cable { delay: round_trip / 2, bottleneck: Some((RATE, queue)), ..Cable::default() }
}

#[test]
fn no_buffer_size_collapses_goodput_through_a_short_queue() {
    for round_trip in [Duration::from_micros(100), millis(10)] {
        for size in [256 << 10, 1 << 20, 16 << 20] {
            let options = Options { send_buffer: size, receive_buffer: size, ..Options::default() };
            let (mut net, ends) = flows(bottleneck(round_trip, 64), &[options]);
            let share = shares(&mut net, &ends, millis(200), secs(1))[0];
            assert!(share > 0.97, "{share} with {size} bytes at {round_trip:?}");
            assert!(net.directions[1].overflows > 0, "the queue was never the limit");
            assert_eq!(net.a.counter("tcp_retransmit_timeout"), 0);
            assert!(net.a.counter("tcp_retransmitted") <= net.directions[1].overflows);
        }
    }
}

#[test]
fn random_loss_leaves_what_the_square_root_law_allows() {
    for congestion in [Congestion::Cubic, Congestion::Reno] {
        let cable = Cable { loss: 0.01, ..bottleneck(millis(10), 64) };
        let (mut net, ends) = flows(cable, &[Options { congestion, ..Options::default() }]);
        let segments_per_round_trip =
            shares(&mut net, &ends, secs(1), secs(20))[0] * GOODPUT / 8.0 / 1448.0 / 100.0;
        // RFC 3649 §5 gives 1.2 / √p, which is 12.
        assert!((10.0..15.0).contains(&segments_per_round_trip), "{segments_per_round_trip}");
    }
}

#[test]
fn on_every_engine_the_algorithm_may_be_changed_after_the_handshake() {
    use Congestion::{Cubic, Reno};
    for engine in TcpEngine::ALL {
        for (first, second, kept) in [(Cubic, Reno, 0.45..0.55), (Reno, Cubic, 0.65..0.75)] {
            let mut net = Pair::with(1, |config| config.tcp.engine = engine);
            (net.cable, net.a.options.congestion) = (bottleneck(millis(10), 1000), first);
            net.b.options.receive_buffer = 4 << 20;
            net.a.options.send_buffer = 4 << 20;
            let (client, _) = net.connection(SERVER);
            net.a.set_options(client, Options { congestion: second, ..net.a.options });
            net.a.keep_full(client, usize::MAX);
            net.run_until(|net| net.a.info(client).congestion_window > 100_000);

            net.directions[1].to_lose = 1;
            let mut before = 0;
            while net.a.counter("tcp_retransmitted") == 0 {
                before = before.max(net.a.info(client).congestion_window);
                net.run_for(Duration::from_micros(100));
            }
            net.run_for(millis(50));
            let share = f64::from(net.a.info(client).congestion_window) / f64::from(before);
            assert!(kept.contains(&share), "{engine:?} with {second:?} kept {share}");
        }
    }
}

#[test]
fn flows_share_a_bottleneck() {
    let (mut net, ends) = flows(bottleneck(millis(10), 64), &[Options::default(); 4]);
    let shares = shares(&mut net, &ends, secs(2), secs(4));
    assert!(shares.iter().all(|share| (0.15..0.35).contains(share)), "{shares:?}");
    assert!(shares.iter().sum::<f64>() > 0.97);
}

#[test]
fn the_queues_grow_to_fill_a_long_path_and_no_further_than_they_are_told() {
    // The bandwidth-delay product is 1.2 MB.
    let cable = bottleneck(millis(100), 1000);
    let (mut net, ends) = flows(cable, &[Options::default()]);
    assert!(shares(&mut net, &ends, secs(2), secs(1))[0] > 0.97);
    let grown = net.b[ends[0].1].grown[1];
    assert!((2 << 20..16 << 20).contains(&grown), "{grown}");

    let (mut net, ends) =
        flows(cable, &[Options { receive_buffer: 120_000, ..Options::default() }]);
    assert!((0.08..0.11).contains(&shares(&mut net, &ends, secs(2), secs(1))[0]));
}

#[test]
fn slow_start_ends_when_a_deep_queue_builds() {
    let (mut net, ends) = flows(bottleneck(millis(20), 4000), &[Options::default()]);
    net.run_for(secs(1));
    assert_eq!(net.directions[1].overflows, 0);
    assert!((1..3 << 20).contains(&net.a.info(ends[0].0).slow_start_threshold), "RFC 9406");
}

#[test]
fn pacing_keeps_a_whole_window_from_overrunning_a_short_queue() {
    let (mut net, ends) = flows(bottleneck(millis(50), 64), &[Options::default()]);
    let client = ends[0].0;
    net.a.keep_full(client, 0);
    let mut send = |count: usize| {
        net.a.write(client, &vec![0; count]);
        let took = net.run_until(|net| net.a[client].to_send.is_empty());
        (took, net.directions[1].overflows)
    };
    send(200_000);
    // The bottleneck's queue holds 93,000 bytes.
    let (took, overflows) = send(150_000);
    assert!(took < millis(100) && overflows == 0, "{took:?}, {overflows}");
}

fn bbr() -> Options {
    Options { congestion: Congestion::Bbr, ..Options::default() }
}

#[test]
fn bbr_keeps_its_rate_under_random_loss() {
    let [cubic, bbr] = [Options::default(), bbr()].map(|options| {
        let (mut net, ends) =
            flows(Cable { loss: 0.01, ..bottleneck(millis(20), 256) }, &[options]);
        shares(&mut net, &ends, secs(1), secs(6))[0]
    });
    assert!(bbr > 0.5 && bbr > 5.0 * cubic, "{bbr} against {cubic}");
}

#[test]
fn bbr_fills_the_path_and_not_a_deep_queue() {
    let [cubic, bbr] = [Options::default(), bbr()].map(|options| {
        let (mut net, ends) = flows(bottleneck(millis(20), 4000), &[options]);
        net.run_for(secs(3));
        let (mut share, mut rtt_ms) = (0.0, 0);
        for _ in 0..100 {
            share += shares(&mut net, &ends, millis(0), millis(70))[0] / 100.0;
            rtt_ms += net.a.info(ends[0].0).rtt_us / 100;
        }
        assert!(share > 0.93, "{share}");
        rtt_ms / 1000
    });
    assert!(bbr < 30 && cubic > 60, "{bbr} ms against {cubic}");
}

#[test]
fn bbr_flows_share_a_bottleneck_and_take_up_what_one_leaves() {
    let (mut net, ends) = flows(bottleneck(millis(10), 128), &[bbr(); 3]);
    let together = shares(&mut net, &ends, secs(3), secs(8));
    assert!(together.iter().all(|share| (0.15..0.55).contains(share)), "{together:?}");
    ends[1..].iter().for_each(|(client, _)| net.a.abort(*client));
    assert!(shares(&mut net, &ends, secs(3), secs(1))[0] > 0.9);
}
