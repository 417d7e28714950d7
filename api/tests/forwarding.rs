//! A router between two cables, of which the outgoing one is too short for what arrives in a turn.

use std::time::{Duration, Instant};

use fastsock::{Stack, Verdict};
use fastsock_protocols::util::checksum::Sum;

const CONFIG: &str = r#"
[[port]]
host = "sender"
cable = "in"
addresses = ["198.18.0.2/24"]
[[port]]
host = "router"
name = "in"
cable = "in"
mac = "02:00:00:00:00:01"
addresses = ["198.18.0.1/24"]
forwarding = true
[[port]]
host = "router"
name = "out"
cable = "out"
addresses = ["198.18.1.1/24"]
forwarding = true
rx_descriptors = 128
tx_descriptors = 128
[[port]]
host = "receiver"
cable = "out"
addresses = ["198.18.1.3/24"]
rx_descriptors = 128
tx_descriptors = 128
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

/// A numbered packet for the router to forward, or to drop for its checksum.
fn frame(number: u32, length: u16, is_valid: bool) -> Vec<u8> {
    let [high, low] = (length - 14).to_be_bytes();
    let mut frame = vec![2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 9, 8, 0];
    frame.extend([0x45, 0, high, low, 0, 0, 0, 0, 64, EXPERIMENTAL, 0, 0]);
    frame.extend([198, 18, 0, 2, 198, 19, 0, 1]);
    let checksum = Sum::of(&frame[14..]).checksum();
    frame[24..26].copy_from_slice(&checksum);
    frame[25] ^= u8::from(!is_valid);
    frame.extend(number.to_be_bytes());
    frame.resize(length.into(), 0);
    frame
}

#[test]
fn frames_that_a_port_takes_in_parts_keep_their_order_and_are_counted_once() {
    let mut stack = Stack::start(&CONFIG.parse().unwrap()).unwrap();
    let outcomes = stack.run(|lcore| {
        let [from, to] = ["sender", "receiver"].map(|host| lcore.port(host, "eth0").unwrap());
        let (mut random, mut expected, mut received) =
            (fastrand::Rng::with_seed(1), vec![], vec![]);
        // These have what the stack sends of its own accord, too.
        let [mut at_router, mut at_receiver] = [0, 0];
        let (router, deadline) =
            (lcore.port("router", "in").unwrap(), Instant::now() + Duration::from_secs(60));
        for _ in 0..60 {
            for _ in 0..lcore.port_room(from).min(random.usize(100..400)) {
                let is_valid = random.u8(..100) > 0;
                let frame = frame(expected.len() as u32, random.u16(60..300), is_valid);
                lcore.send_frame(from, &frame).unwrap();
                expected.extend(is_valid.then(|| frame[34..].to_vec()));
            }
            while received.len() < expected.len() {
                assert!(Instant::now() < deadline, "{} of {}", received.len(), expected.len());
                lcore.poll_frames(Some(Duration::ZERO), |port, frame| {
                    at_router += if port == router { frame.len() } else { 0 };
                    at_receiver += if port == to { frame.len() } else { 0 };
                    if port != to || frame[PROTOCOL] != EXPERIMENTAL {
                        return Verdict::Pass;
                    }
                    received.push(frame[34..].to_vec());
                    Verdict::Drop
                });
            }
        }
        assert!(received == expected, "the frames are out of order");
        (at_router as u64, at_receiver as u64, received.len() as u64)
    });
    let ([(at_router, at_receiver, count)], ports) = (&outcomes[..], stack.runtime().interfaces())
    else {
        panic!("the stack has one lcore");
    };
    let [sender, router_in, router_out, receiver] = &ports[..] else { panic!("{}", ports.len()) };
    assert_eq!([sender.tx_bytes, router_in.rx_bytes], [*at_router; 2]);
    assert_eq!([router_out.tx_bytes, receiver.rx_bytes], [*at_receiver; 2]);
    assert_eq!([router_in.forwarded, router_out.tx_packets], [*count, receiver.rx_packets]);
}
