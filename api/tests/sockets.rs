//! The std-like and async sockets, on an embedded stack.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::LazyLock;
use std::time::Duration;

use fastsock::{Config, Host, Stack, TcpListener, TcpStream, UdpSocket};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const ANY_PORT: &str = "198.18.0.2:0";

static STACK: LazyLock<Stack> = LazyLock::new(|| {
    let config = std::env::var("FASTSOCK_TEST_ENGINE").map_or(Config::lab(), |engine| {
        let lab = include_str!("../../stack/runtime/src/config/lab.toml");
        format!("tcp.engine = {engine:?}\n{lab}").parse().unwrap()
    });
    Stack::start(&config).unwrap()
});

fn hosts() -> [Host; 2] {
    ["a", "b"].map(|name| STACK.host(name).unwrap())
}

/// A message that is larger than all the queues on its path together.
fn long_message() -> Vec<u8> {
    let mut message = vec![0; 12 << 20];
    fastrand::Rng::with_seed(1).fill(&mut message);
    message
}

fn kind<T: std::fmt::Debug>(outcome: std::io::Result<T>) -> ErrorKind {
    outcome.unwrap_err().kind()
}

#[test]
fn a_stream_carries_bytes_both_ways_between_threads() {
    let ([a, b], message) = (hosts(), long_message());
    let listener = TcpListener::bind_on(&b, ANY_PORT).unwrap();
    let mut client = TcpStream::connect_on(&a, listener.local_addr().unwrap()).unwrap();
    let ((server, peer), mut writer) = (listener.accept().unwrap(), client.try_clone().unwrap());
    assert_eq!(
        (peer, server.local_addr().unwrap()),
        (client.local_addr().unwrap(), client.peer_addr().unwrap())
    );
    let mut returned = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(move || std::io::copy(&mut &server, &mut &server).unwrap());
        scope.spawn(|| {
            writer.write_all(&message).and_then(|()| writer.shutdown(Shutdown::Write)).unwrap()
        });
        client.read_to_end(&mut returned).unwrap();
    });
    assert!(returned == message);
}

#[test]
fn failures_have_the_error_kinds_of_std() {
    let ([a, b], brief) = (hosts(), Duration::from_millis(5));
    let listener = TcpListener::bind_on(&b, ANY_PORT).unwrap();
    let address = listener.local_addr().unwrap();
    assert_eq!(kind(TcpListener::bind_on(&b, address)), ErrorKind::AddrInUse);
    assert_eq!(kind(TcpListener::bind_on(&a, address)), ErrorKind::AddrNotAvailable);
    assert_eq!(kind(TcpStream::connect_on(&a, "198.18.0.2:1")), ErrorKind::ConnectionRefused);
    assert_eq!(kind(TcpStream::connect_on(&a, "198.19.0.1:1")), ErrorKind::NetworkUnreachable);
    let nobody = "198.18.0.9:1".parse().unwrap();
    assert_eq!(kind(TcpStream::connect_timeout_on(&a, &nobody, brief)), ErrorKind::TimedOut);

    listener.set_nonblocking(true).unwrap();
    assert_eq!(kind(listener.accept()), ErrorKind::WouldBlock);
    let mut quiet = TcpStream::connect_on(&a, address).unwrap();
    assert_eq!(kind(quiet.set_read_timeout(Some(Duration::ZERO))), ErrorKind::InvalidInput);
    quiet.set_read_timeout(Some(brief)).unwrap();
    assert_eq!(kind(quiet.read(&mut [0])), ErrorKind::WouldBlock);

    assert!(STACK.host("c").unwrap_err().to_string().contains("the hosts are a, b"));
    assert!(
        Stack::start(&Config::lab()).unwrap_err().to_string().contains("one stack per process")
    );
}

#[test]
fn a_dual_stack_socket_answers_ipv4_by_its_mapped_address() {
    let [a, b] = hosts();
    let (server, client) =
        (UdpSocket::bind_on(&b, "[::]:0").unwrap(), UdpSocket::bind_on(&a, "0.0.0.0:0").unwrap());
    client.connect(("198.18.0.2", server.local_addr().unwrap().port())).unwrap();
    client.send(b"ping").unwrap();
    let mut buffer = [0; 3];
    let (count, sender) = server.recv_from(&mut buffer).unwrap();
    let mapped = format!("[::ffff:198.18.0.1]:{}", client.local_addr().unwrap().port());
    assert_eq!((&buffer[..count], sender), (&b"pin"[..], mapped.parse::<SocketAddr>().unwrap()));
    server.send_to(b"ok", sender).unwrap();
    assert_eq!(client.recv(&mut buffer).unwrap(), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_tasks_echo_at_once() {
    let ([a, b], message) = (hosts(), long_message().leak() as &[u8]);
    let listener = fastsock::tokio::TcpListener::bind_on(&b, ANY_PORT).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        loop {
            let (mut reader, mut writer) = tokio::io::split(listener.accept().await.unwrap().0);
            tokio::spawn(async move { tokio::io::copy(&mut reader, &mut writer).await.unwrap() });
        }
    });
    let mut clients = tokio::task::JoinSet::new();
    for number in 0..200 {
        let (a, sent) = (a.clone(), if number < 2 { message } else { &message[..number] });
        clients.spawn(async move {
            let stream = fastsock::tokio::TcpStream::connect_on(&a, address).await.unwrap();
            let ((mut reader, mut writer), mut returned) = (tokio::io::split(stream), Vec::new());
            let write = async { writer.write_all(sent).await.and(writer.shutdown().await) };
            tokio::try_join!(write, reader.read_to_end(&mut returned)).unwrap();
            returned == sent
        });
    }
    assert_eq!(clients.join_all().await, [true; 200]);
}

#[tokio::test]
async fn async_datagrams_and_refusals_work_on_one_thread() {
    let [a, b] = hosts();
    let refused = fastsock::tokio::TcpStream::connect_on(&a, "198.18.0.2:1").await;
    assert_eq!(kind(refused), ErrorKind::ConnectionRefused);
    let server = fastsock::tokio::UdpSocket::bind_on(&b, "[fd00:18::2]:0").await.unwrap();
    let client = fastsock::tokio::UdpSocket::bind_on(&a, "[::]:0").await.unwrap();
    let mut buffer = [0; 8];
    let send = client.send_to(b"hello", server.local_addr().unwrap());
    let (received, sent) = tokio::try_join!(server.recv(&mut buffer), send).unwrap();
    assert_eq!((&buffer[..received], sent), (&b"hello"[..], 5));
}
