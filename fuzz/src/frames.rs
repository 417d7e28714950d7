//! The `frames` target: a host that listens, forwards and has a TCP connection, on either engine.
//! The input chooses each step: a raw frame, a segment for the connection, or a call by the
//! program.

use arbitrary::{Result, Unstructured};
use fastsock_protocols::host_config::TcpEngine;
use fastsock_session::{Options, Protocol};
use smoltcp::wire::{IpProtocol, Ipv4Packet, Ipv6Packet, TcpPacket};

use crate::harness::peer::{ACK, CWR, ECE, Peer, SYN, Segment, ack, lone_host_with};
use crate::harness::samples::{repair, samples};
use crate::harness::{SERVER_V6, millis, secs};

const RAW_FRAME: u8 = 0;

pub fn frames(input: &[u8]) {
    let [setup, script @ ..] = input else { return };
    let is_set = |bit: u8| setup >> bit & 1 == 1;
    let net = lone_host_with(|config| {
        config.tcp.engine =
            TcpEngine::ALL[(usize::from(is_set(0)) + 2 * usize::from(is_set(7))) % 3];
        config.ports[0].forwarding = is_set(1);
        config.tcp.max_half_open = 2;
    });
    let size = if is_set(2) { 8192 } else { 0 };
    let options = Options { receive_buffer: size, send_buffer: size, ..Options::default() };
    let mut peer = Peer::facing(net, options);
    (peer.offers_sack, peer.scale) = (is_set(3), is_set(4).then_some(7));
    let syn = ack(-1, 0).flags(if is_set(5) { SYN | ECE | CWR } else { SYN });
    peer.connect_with(Segment { stamp: is_set(6).then_some((0, 0)), ..syn });
    let host = &mut peer.net.b;
    let listeners = [peer.listener, host.listen(SERVER_V6).unwrap()];
    let others = [host.bind(Protocol::Udp, "[::]:80").unwrap(), host.connect("198.18.0.9:80")];

    let mut fuzzed = Fuzzed { peer, sent: 0, expected: 0 };
    let script = &mut Unstructured::new(script);
    while !script.is_empty() && fuzzed.step(script).is_ok() {}

    let net = &mut fuzzed.peer.net;
    let accepted = listeners.map(|listener| net.b[listener].accepted.clone());
    let all = listeners.into_iter().chain(others).chain(accepted.into_iter().flatten());
    all.chain([fuzzed.peer.session]).for_each(|session| net.b.close(session));
    net.run_for(secs(400));
    assert_eq!(net.b.states(), []);
}

struct Fuzzed {
    peer: Peer,
    /// The highest sequence number that the host has sent on the connection, and its latest ACK.
    sent: i32,
    expected: i32,
}

impl Fuzzed {
    fn step(&mut self, script: &mut Unstructured) -> Result<()> {
        let (session, mut pause) = (self.peer.session, 0);
        match script.arbitrary::<u8>()? % 8 {
            RAW_FRAME => {
                let length = script.arbitrary::<u16>()?;
                let mut frame = script.bytes(usize::from(length).min(script.len()))?.to_vec();
                repair(&mut frame);
                repair_tcp(&mut frame);
                self.peer.net.inject(&[frame]);
                // Discard any reply, since it may be for any address.
                self.peer.net.take_captured();
            }
            1 => pause = script.arbitrary::<u8>()?.into(),
            2 => self.peer.net.b.write(session, &vec![7; script.int_in_range(0..=30_000)?]),
            3 => match script.arbitrary::<u16>()? {
                0..2000 => self.peer.net.b.shutdown(session),
                room => self.peer.net.b.set_room(session, usize::from(room) / 4 - 500),
            },
            count => {
                let segments = (4..=count).map(|_| self.segment(script));
                let burst: Result<Vec<_>> = segments.map(|it| Ok(self.peer.frame(&it?))).collect();
                self.peer.net.inject(&burst?);
            }
        }
        for answer in self.peer.wait(millis(pause * pause / 8)) {
            (self.sent, self.expected) = (self.sent.max(answer.end().min(1 << 30)), answer.ack);
        }
        Ok(())
    }

    /// A segment whose sequence and ACK numbers are mostly near those that the host expects.
    fn segment(&self, script: &mut Unstructured) -> Result<Segment> {
        let mut near = |mark: i32| {
            let scale = *script.choose(&[0, 0, 1, 1000, 1000, 1 << 24])?;
            Ok(mark.wrapping_add(i32::from(script.arbitrary::<i8>()? >> 2).wrapping_mul(scale)))
        };
        let (seq, ack) = (near(self.expected)?, near(self.sent)?);
        let sack = [(near(self.sent)?, near(self.sent)?), (near(self.sent)?, near(self.sent)?)];
        let [choice, flags, stamp, echo] = script.arbitrary::<[u8; 4]>()?;
        let length = *script.choose(&[0, 0, 1, 1000, 1000, 9000])?;
        Ok(Segment {
            flags: if choice < 16 { flags } else { ACK },
            seq,
            ack,
            window: *script.choose(&[60_000, 60_000, 0, 1, 1500])?,
            payload: vec![1; length],
            sack: sack[..usize::from(choice % 3)].to_vec(),
            stamp: (stamp > 0).then_some((u32::from(stamp) << 24, echo.into())),
            ecn: choice >> 6,
        })
    }
}

/// Recomputes a TCP checksum. UDP needs no such help, since its checksum is optional over IPv4.
fn repair_tcp(frame: &mut [u8]) -> Option<()> {
    let (from, to, protocol, start, end) = if *frame.get(12)? == 0x86 {
        let ip = Ipv6Packet::new_checked(frame.get(14..)?).ok()?;
        (ip.src_addr().into(), ip.dst_addr().into(), ip.next_header(), 40, ip.total_len())
    } else {
        let ip = Ipv4Packet::new_checked(frame.get(14..)?).ok()?;
        let (start, end) = (ip.header_len().into(), ip.total_len().into());
        (ip.src_addr().into(), ip.dst_addr().into(), ip.next_header(), start, end)
    };
    let segment = frame[14..].get_mut(start..end).filter(|_| protocol == IpProtocol::Tcp)?;
    TcpPacket::new_checked(segment).ok().map(|mut tcp| tcp.fill_checksum(&from, &to))
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let raw = |(frame, setup): (Vec<u8>, u8)| {
        [&[setup, RAW_FRAME][..], &(frame.len() as u16).to_le_bytes(), &frame].concat()
    };
    samples().into_iter().zip(0..).map(raw).chain(crate::misbehaving_program::scripts()).collect()
}
