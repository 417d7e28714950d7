//! What the simulation takes from the frames sent so far: old duplicates, and where sequence
//! numbers wrap.

use std::time::Duration;

use fastrand::Rng;
use smoltcp::wire::{IpProtocol, TcpPacket, TcpSeqNumber};

use crate::harness::Pair;
use crate::harness::wire::ip_packet;

/// The tick of the clock for initial sequence numbers (RFC 6528).
const NANOS_PER_NUMBER: u64 = 64;

fn segment(frame: &[u8]) -> TcpPacket<&[u8]> {
    let (.., tcp) =
        ip_packet(frame).filter(|it| it.2 == IpProtocol::Tcp).expect("only TCP is sent");
    TcpPacket::new_checked(tcp).unwrap()
}

fn history(net: &Pair) -> &[(bool, Vec<u8>)] {
    net.history.as_deref().unwrap()
}

/// How much later the first handshake must begin, for that side's numbers to wrap after `bytes`.
pub(super) fn delay_to_wrap(dry_run: &Pair, for_b: bool, bytes: u32) -> Duration {
    let (_, syn) = history(dry_run).iter().find(|sent| sent.0 == for_b).unwrap();
    let numbers = (segment(syn).seq_number().0 as u32).wrapping_add(bytes).wrapping_neg();
    Duration::from_nanos(u64::from(numbers) * NANOS_PER_NUMBER)
}

pub(super) fn has_wrapped(net: &Pair) -> bool {
    history(net).iter().map(|(_, frame)| segment(frame)).any(|segment| {
        (segment.seq_number().0 as u32).checked_add(segment.payload().len() as u32).is_none()
    })
}

/// Delivers a copy of a random earlier frame.
pub(super) fn replay(net: &mut Pair, random: &mut Rng) {
    if let Some((for_b, frame)) = random.choice(history(net)).cloned() {
        net.arrive(for_b, frame);
    }
}

/// Delivers a segment from before the sequence numbers last wrapped. It lies within the window and
/// has different bytes, so only its timestamp tells it from a new one (PAWS).
pub(super) fn replay_from_before_the_wrap(net: &mut Pair, random: &mut Rng) {
    let with_data = history(net).iter().rfind(|(_, frame)| !segment(frame).payload().is_empty());
    let Some((for_b, mut frame)) = with_data.cloned() else { return };
    let ports = (segment(&frame).dst_port(), segment(&frame).src_port());
    let mut answers = history(net).iter().map(|(_, frame)| segment(frame));
    let Some(answer) = answers.rfind(|it| (it.src_port(), it.dst_port()) == ports && it.ack())
    else {
        return;
    };
    let seq = answer.ack_number() + random.usize(..3) * random.usize(..1000);
    let (source, destination, _, tcp) = ip_packet(&frame).unwrap();
    let start = frame.len() - tcp.len();
    let mut tcp = TcpPacket::new_unchecked(&mut frame[start..]);
    tcp.set_seq_number(TcpSeqNumber(seq.0));
    tcp.payload_mut().iter_mut().for_each(|byte| *byte = !*byte);
    let value = &mut tcp.options_mut()[4..8];
    let old =
        u32::from_be_bytes(value.try_into().unwrap()).wrapping_sub(random.u32(1 << 16..1 << 30));
    value.copy_from_slice(&old.to_be_bytes());
    tcp.fill_checksum(&source, &destination);
    net.arrive(for_b, frame);
}
