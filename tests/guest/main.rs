//! Ordinary socket programs for the tests to run. They know nothing of fastsock, and panic at
//! anything that Linux would not do.

mod descriptors;
mod seeded;
mod tokio_echo;

use std::net::{SocketAddr, TcpListener, TcpStream};

use clap::Parser;

#[derive(Parser)]
enum Role {
    /// Accept one connection, and exchange seeded random bytes over it
    SeededServer {
        address: SocketAddr,
        bytes: u64,
    },
    SeededClient {
        address: SocketAddr,
        bytes: u64,
    },
    /// Echo on every connection
    TokioServer {
        address: SocketAddr,
    },
    TokioClient {
        address: SocketAddr,
        connections: u64,
        bytes: usize,
    },
    /// Open and close epoll sets and sockets
    ChurnDescriptors {
        address: SocketAddr,
        rounds: u32,
    },
    /// Add ready sockets to an epoll set on which another thread waits
    WakeEpoll {
        address: SocketAddr,
        rounds: u32,
    },
    /// From 16 threads, connect to `remote` and to a loopback server in turn
    ConnectStorm {
        remote: SocketAddr,
        loopback: SocketAddr,
        rounds: u32,
    },
}

fn main() {
    match Role::parse() {
        Role::SeededServer { address, bytes } => {
            let (stream, _) = TcpListener::bind(address).unwrap().accept().unwrap();
            seeded::exchange(&stream, bytes, [1, 2]);
        }
        Role::SeededClient { address, bytes } => {
            seeded::exchange(&TcpStream::connect(address).unwrap(), bytes, [2, 1]);
        }
        Role::TokioServer { address } => tokio_echo::serve(address),
        Role::TokioClient { address, connections, bytes } => {
            tokio_echo::check(address, connections, bytes);
        }
        Role::ChurnDescriptors { address, rounds } => descriptors::churn(address, rounds),
        Role::WakeEpoll { address, rounds } => descriptors::wake_epoll(address, rounds),
        Role::ConnectStorm { remote, loopback, rounds } => {
            descriptors::connect_storm([remote, loopback], rounds);
        }
    }
}
