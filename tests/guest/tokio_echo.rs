//! An echo server and its client on tokio's work-stealing runtime.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use crate::seeded;

pub(crate) fn serve(address: SocketAddr) {
    runtime().block_on(async {
        let listener = TcpListener::bind(address).await.unwrap();
        loop {
            let (mut reader, mut writer) = listener.accept().await.unwrap().0.into_split();
            tokio::spawn(async move { tokio::io::copy(&mut reader, &mut writer).await });
        }
    })
}

pub(crate) fn check(address: SocketAddr, connections: u64, bytes: usize) {
    runtime().block_on(async {
        let tasks: JoinSet<_> = (0..connections).map(|seed| echo(address, seed, bytes)).collect();
        tasks.join_all().await;
    });
}

async fn echo(address: SocketAddr, seed: u64, bytes: usize) {
    let mut message = vec![0; bytes];
    seeded::fill(seed, 0, &mut message);
    let (mut reader, mut writer) = TcpStream::connect(address).await.unwrap().into_split();
    let sent = message.clone();
    let sender = tokio::spawn(async move { writer.write_all(&sent).await.unwrap() });
    let mut echoed = Vec::new();
    reader.read_to_end(&mut echoed).await.unwrap();
    sender.await.unwrap();
    assert!(echoed == message, "connection {seed} got {} other bytes back", echoed.len());
}

fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(4).enable_io().build().unwrap()
}
