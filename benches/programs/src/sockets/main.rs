//! An ordinary program on the C library's sockets, to run under any stack's preload.

mod connection;
mod kernel_calls;

use std::io;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};

use connection::Connection;

const BLOCK: usize = 128 << 10;
const MESSAGE: usize = 64;
const WARM_UP: Duration = Duration::from_secs(1);

#[derive(Parser)]
enum Role {
    /// Serves one connection
    Serve { traffic: Traffic, address: IpAddr },
    /// Prints the rate of the stream, or the median round trip
    Connect { traffic: Traffic, address: IpAddr, seconds: u64 },
    /// Prints the nanoseconds that the C library's read and write add to the system calls
    KernelCalls,
}

#[derive(Clone, Copy, ValueEnum)]
enum Traffic {
    Stream,
    PingPong,
}

fn main() -> io::Result<()> {
    match Role::parse() {
        Role::Serve { traffic, address } => {
            let mut connection = Connection::accept(address)?;
            // `serve` fails when the client leaves, whatever error that gives.
            _ = serve(&mut connection, traffic);
        }
        Role::Connect { traffic, address, seconds } => {
            let (connection, span) =
                (&mut Connection::open(address)?, Duration::from_secs(seconds));
            let measure = match traffic {
                Traffic::Stream => stream,
                Traffic::PingPong => ping_pong,
            };
            measure(connection, WARM_UP)?;
            println!("{}", measure(connection, span)?);
        }
        Role::KernelCalls => {
            let [read, write] = kernel_calls::added_nanoseconds()?;
            println!("[{read}, {write}]");
        }
    }
    Ok(())
}

fn serve(connection: &mut Connection, traffic: Traffic) -> io::Result<()> {
    let mut block = vec![b'x'; BLOCK];
    loop {
        match traffic {
            Traffic::Stream => connection.send(&block)?,
            Traffic::PingPong => {
                connection.receive_all(&mut block[..MESSAGE])?;
                connection.send(&block[..MESSAGE])?;
            }
        }
    }
}

fn stream(connection: &mut Connection, span: Duration) -> io::Result<String> {
    let (start, mut block, mut bytes) = (Instant::now(), vec![0; BLOCK], 0);
    while start.elapsed() < span {
        bytes += connection.receive(&mut block)?;
    }
    Ok(format!("{:.0} bit/s", 8.0 * bytes as f64 / start.elapsed().as_secs_f64()))
}

fn ping_pong(connection: &mut Connection, span: Duration) -> io::Result<String> {
    let (start, mut message, mut times) = (Instant::now(), [b'x'; MESSAGE], Vec::new());
    while times.is_empty() || start.elapsed() < span {
        let sent = Instant::now();
        connection.send(&message)?;
        connection.receive_all(&mut message)?;
        times.push(sent.elapsed());
    }
    times.sort_unstable();
    Ok(format!("{} ns", times[times.len() / 2].as_nanos()))
}
