//! Real connections amid SYNs from forged addresses, which never answer.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use fastsock::{Event, Lcore};
use serde_json::{Value, json};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{IpProtocol, Ipv4Packet, Ipv4Repr, TcpPacket, TcpSeqNumber};

use crate::crowd::is_client;
use crate::lab::{self, CLIENT_MAC, Lab, SERVER_MAC};
use crate::{MESSAGE, resident_bytes};

const FORGED_EACH: usize = 10;
const AT_ONCE: usize = 16;
/// A connection that takes longer has had to send its SYN again, and counts as failed.
const ECHO_TIMEOUT: Duration = Duration::from_millis(900);
const STAGES: usize = 5;

pub(crate) fn measure(lab: &Lab, count: usize) -> io::Result<Value> {
    let mut stack = lab.start()?;
    let mut outcomes = stack.run(move |lcore| {
        lab::listen(lcore)?;
        let (mut random, mut succeeded, mut resident) = (fastrand::Rng::with_seed(1), 0, vec![]);
        let (start, rounds) = (Instant::now(), count.div_ceil(STAGES * AT_ONCE));
        for _ in 0..STAGES {
            for _ in 0..rounds {
                succeeded += round(lcore, &mut random)?;
            }
            resident.push(resident_bytes()? >> 20);
        }
        let tried = STAGES * rounds * AT_ONCE;
        io::Result::Ok(json!({
            "tried": tried,
            "succeeded": succeeded,
            "connections_a_second": tried as f64 / start.elapsed().as_secs_f64(),
            "resident_mib": resident,
        }))
    });
    let mut figures = outcomes.remove(0)?;
    figures["counters"] = stack.counters().into_iter().filter(|(_, count)| *count > 0).collect();
    Ok(figures)
}

/// Returns how many of its connections had their message echoed.
fn round(lcore: &mut Lcore, random: &mut fastrand::Rng) -> io::Result<usize> {
    let (port, mut waiting, mut succeeded) = (lcore.port("a", "eth0")?, Vec::new(), 0);
    for _ in 0..AT_ONCE {
        for _ in 0..FORGED_EACH {
            let frame = forged_syn(random);
            lcore.send_frame(port, &frame)?;
        }
        let client = lcore.connect("a", lab::server(random.usize(..)))?;
        lcore.send(client, vec![b'x'; MESSAGE])?;
        waiting.push(client);
    }
    let start = Instant::now();
    while !waiting.is_empty() && start.elapsed() < ECHO_TIMEOUT {
        lcore.poll(Some(ECHO_TIMEOUT));
        while let Some(event) = lcore.next_event() {
            match event {
                Event::Received(socket) if is_client(lcore, socket) => {
                    succeeded += usize::from(lcore.receive(socket).is_some());
                    waiting.retain(|&client| client != socket);
                    // A reset leaves no TIME-WAIT record, whose memory would be put down to the
                    // flood.
                    lcore.abort(socket);
                }
                Event::Received(socket) => _ = lab::echo(lcore, socket),
                Event::Finished(socket) | Event::Failed(socket, _) => lcore.close(socket),
                _ => {}
            }
        }
    }
    waiting.into_iter().for_each(|client| lcore.abort(client));
    Ok(succeeded)
}

/// Half of the SYNs come from the server's own subnet, so that it sends ARP requests for them too.
fn forged_syn(random: &mut fastrand::Rng) -> [u8; 60] {
    let source = Ipv4Addr::new(198, random.u8(18..=19), random.u8(1..255), random.u8(..));
    let SocketAddr::V4(server) = lab::server(0) else { unreachable!("the lab is IPv4") };
    let (src_addr, dst_addr, mut frame) = (source, *server.ip(), [0; 60]);
    frame[..14].copy_from_slice(&[&SERVER_MAC[..], &CLIENT_MAC, &[8, 0]].concat());
    let mut ip = Ipv4Packet::new_unchecked(&mut frame[14..54]);
    Ipv4Repr { src_addr, dst_addr, next_header: IpProtocol::Tcp, payload_len: 20, hop_limit: 64 }
        .emit(&mut ip, &ChecksumCapabilities::default());
    let mut tcp = TcpPacket::new_unchecked(ip.payload_mut());
    tcp.set_src_port(random.u16(1024..));
    tcp.set_dst_port(server.port());
    tcp.set_seq_number(TcpSeqNumber(random.i32(..)));
    tcp.set_header_len(20);
    tcp.set_syn(true);
    tcp.set_window_len(u16::MAX);
    tcp.fill_checksum(&src_addr.into(), &dst_addr.into());
    frame
}
