//! A router with two cables in and one out, so that the outgoing one fills.

use std::iter::repeat_n;
use std::time::Duration;

use fastsock::{Lcore, Stack, Verdict};
use fastsock_protocols::util::checksum::Sum;

const CONFIG: &str = r#"
[[port]]
host = "sender"
cable = "first"
addresses = ["198.18.0.2/24"]
[[port]]
host = "sender"
cable = "second"
addresses = ["198.18.2.2/24"]
[[port]]
host = "router"
cable = "first"
mac = "02:00:00:00:01:00"
addresses = ["198.18.0.1/24"]
forwarding = true
[[port]]
host = "router"
cable = "second"
mac = "02:00:00:00:01:01"
addresses = ["198.18.2.1/24"]
forwarding = true
[[port]]
host = "router"
cable = "out"
addresses = ["198.18.1.1/24"]
forwarding = true
[[port]]
host = "receiver"
cable = "out"
addresses = ["198.18.1.3/24"]
[[neighbor]]
host = "router"
address = "198.18.1.2"
mac = "02:00:00:00:00:02"
[[route]]
host = "router"
to = "198.19.0.0/16"
via = "198.18.1.2"
"#;
const EXPERIMENTAL: u8 = 253;
const PROTOCOL: usize = 23;
const PAYLOAD: usize = 34;
/// What a turn takes from each cable. The router so forwards twice what the receiver takes.
const BURST: usize = 64;
/// After this many turns, more frames wait than the outgoing cable holds, but its queue has room for them.
const TURNS: usize = 22;

/// A packet for the router's `port` to forward, or to drop for its checksum. Its payload begins with the
/// port and `number`.
fn frame(port: u8, number: u32, length: u16, is_valid: bool) -> Vec<u8> {
    let [high, low] = (length - 14).to_be_bytes();
    let mut frame = vec![2, 0, 0, 0, 1, port, 2, 0, 0, 0, 0, 9, 8, 0];
    frame.extend([0x45, 0, high, low, 0, 0, 0, 0, 64, EXPERIMENTAL, 0, 0]);
    frame.extend([198, 18, 0, 2, 198, 19, 0, 1]);
    let checksum = Sum::of(&frame[14..]).checksum();
    frame[24..26].copy_from_slice(&checksum);
    frame[25] ^= u8::from(!is_valid);
    frame.push(port);
    frame.extend(number.to_be_bytes());
    frame.resize(length.into(), 0);
    frame
}

/// Returns the bytes that have reached the receiver, with those that the router sends of its own accord.
fn send_and_receive(lcore: &mut Lcore) -> u64 {
    let senders = ["eth0", "eth1"].map(|name| lcore.port("sender", name).unwrap());
    let receiver = lcore.port("receiver", "eth0").unwrap();
    let (mut expected, mut received, mut bytes) = ([vec![], vec![]], [vec![], vec![]], 0);
    let (mut random, mut number) = (fastrand::Rng::with_seed(1), 0);
    lcore.set_receive_limit(Some(BURST));
    // In the last two thirds of each period, the backlog drains.
    for turn in 0..10 * 3 * TURNS {
        let count = if turn % (3 * TURNS) < TURNS { BURST } else { 0 };
        for port in [0, 1].into_iter().flat_map(|port| repeat_n(port, count)) {
            let is_valid = random.u16(..1000) > 0;
            let frame = frame(port as u8, number, random.u16(60..300), is_valid);
            lcore.send_frame(senders[port], &frame).unwrap();
            expected[port].extend(is_valid.then(|| frame[PAYLOAD..].to_vec()));
            number += 1;
        }
        lcore.poll_frames(Some(Duration::ZERO), |port, frame| {
            bytes += if port == receiver { frame.len() as u64 } else { 0 };
            if port != receiver || frame[PROTOCOL] != EXPERIMENTAL {
                return Verdict::Pass;
            }
            received[usize::from(frame[PAYLOAD])].push(frame[PAYLOAD..].to_vec());
            Verdict::Drop
        });
    }
    assert_eq!(received.each_ref().map(Vec::len), expected.each_ref().map(Vec::len));
    assert!(received == expected, "the frames are out of order");
    bytes
}

#[test]
fn frames_that_a_port_takes_in_parts_keep_their_order_and_are_counted_once() {
    let mut stack = Stack::start(&CONFIG.parse().unwrap()).unwrap();
    let (bytes, ports) = (stack.run(send_and_receive)[0], stack.runtime().interfaces());
    let [sender, _, router_in, _, router_out, receiver] = &ports[..] else {
        panic!("there are {} ports", ports.len());
    };
    assert_eq!(sender.tx_bytes, router_in.rx_bytes);
    assert_eq!([router_out.tx_bytes, receiver.rx_bytes], [bytes; 2]);
    assert_eq!(router_out.tx_packets, receiver.rx_packets);
}
