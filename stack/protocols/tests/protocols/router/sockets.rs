//! The host's own datagrams when a route changes.

use fastsock_protocols::boundary::device::Device;
use fastsock_session::Protocol::Udp;

use super::{Router, config, neighbor_mac};
use crate::harness::node::Node;
use crate::harness::wire::Chain;

/// A device whose port 1 is full after one frame. It records each frame's port and destination MAC.
#[derive(Default)]
struct FillingDevice(Vec<(u16, Vec<u8>)>);

impl Device for FillingDevice {
    type Frame = Chain;

    fn allocate(&mut self, _port: u16) -> Option<Chain> {
        Some(Chain::default())
    }

    fn append<'f>(&mut self, frame: &'f mut Chain, wanted: usize) -> Option<&'f mut [u8]> {
        frame.append(wanted)
    }

    fn room(&mut self, port: u16) -> usize {
        if port == 1 && !self.0.is_empty() { 0 } else { usize::MAX }
    }

    fn send(&mut self, port: u16, frame: Chain) {
        self.0.push((port, frame.bytes()[..6].to_vec()));
    }
}

#[test]
fn a_connected_udp_socket_follows_its_route_even_off_a_port_that_is_full() {
    const TO: &str = "198.19.0.1:7";
    let Router { host, mut table, now, .. } = Router::new("198.19.0.0/16 198.18.1.2");
    let (mut node, mut device) = (Node { host, ..Node::new(&config()) }, FillingDevice::default());
    let socket = node.open(Udp);
    node.connect_socket(socket, TO).unwrap();
    (0..2).for_each(|_| node.send_to(socket, TO, b"x"));
    node.host.poll(now, &mut device, &mut node.programs);
    assert_eq!(device.0, [(1, neighbor_mac(1, 2).into())]);

    table.add("198.19.0.0/16 198.18.2.3", "").unwrap();
    node.host.set_fib(table.fib());
    node.host.poll(now, &mut device, &mut node.programs);
    assert_eq!(device.0[1..], [(2, neighbor_mac(2, 3).into())]);
}
