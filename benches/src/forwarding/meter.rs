//! Reading a forwarder's count of packets from its socket, which is quicker than starting a program.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use serde_json::Value;

pub(super) enum Meter {
    /// A daemon's control socket.
    Fastsock(PathBuf),
    /// A DPDK program's telemetry socket.
    Dpdk(PathBuf),
}

impl Meter {
    pub(super) fn sent(&self) -> Option<f64> {
        match self {
            Self::Fastsock(path) => {
                let socket = UnixStream::connect(path).ok()?;
                exchange(&socket, "{\"Show\":\"Interface\"}\n")?["Ok"][0]["tx_packets"].as_f64()
            }
            Self::Dpdk(path) => {
                let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None);
                let socket = UnixStream::from(socket.ok()?);
                rustix::net::connect(&socket, &SocketAddrUnix::new(path).ok()?).ok()?;
                let _greeting = read_json(&socket)?;
                exchange(&socket, "/ethdev/stats,0")?["/ethdev/stats"]["opackets"].as_f64()
            }
        }
    }
}

fn exchange(mut socket: &UnixStream, question: &str) -> Option<Value> {
    socket.write_all(question.as_bytes()).ok()?;
    read_json(socket)
}

fn read_json(mut socket: &UnixStream) -> Option<Value> {
    let mut message = [0; 1 << 14];
    let length = socket.read(&mut message).ok()?;
    serde_json::from_slice(&message[..length]).ok()
}
