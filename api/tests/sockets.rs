//! The std-like and async sockets, on an embedded stack.

mod common;

use std::io::{ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use common::{ANY_PORT, STACK, hosts, kind, long_message};
use fastsock::{Config, Stack, TcpListener, TcpStream, UdpSocket};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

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

#[test]
fn getters_return_what_was_set() {
    let [a, b] = hosts();
    let listener = TcpListener::bind_on(&b, ANY_PORT).unwrap();
    let stream = TcpStream::connect_on(&a, listener.local_addr().unwrap()).unwrap();
    let udp = UdpSocket::bind_on(&b, ANY_PORT).unwrap();
    let flags = || {
        let nonblocking = [listener.nonblocking(), stream.nonblocking(), udp.nonblocking()];
        (nonblocking.map(Result::unwrap), stream.nodelay().unwrap(), udp.broadcast().unwrap())
    };
    assert_eq!(flags(), ([false; 3], false, false));
    for on in [true, false] {
        listener.set_nonblocking(on).unwrap();
        stream.set_nonblocking(on).unwrap();
        udp.set_nonblocking(on).unwrap();
        assert_eq!(flags(), ([on; 3], !on, !on));
        stream.set_nodelay(on).unwrap();
        udp.set_broadcast(on).unwrap();
        assert_eq!(flags(), ([on; 3], on, on));
    }

    let timeouts = || {
        [stream.read_timeout(), stream.write_timeout(), udp.read_timeout(), udp.write_timeout()]
            .map(|timeout| timeout.unwrap().map(|timeout| timeout.as_millis()))
    };
    assert_eq!(timeouts(), [None; 4]);
    stream.set_read_timeout(Some(Duration::from_micros(1500))).unwrap();
    stream.set_write_timeout(Some(Duration::from_secs(3))).unwrap();
    udp.set_read_timeout(Some(Duration::from_millis(4))).unwrap();
    udp.set_write_timeout(Some(Duration::from_millis(5))).unwrap();
    assert_eq!(timeouts(), [Some(2), Some(3000), Some(4), Some(5)]);
    stream.set_read_timeout(None).unwrap();
    assert_eq!(timeouts()[0], None);
}

#[test]
fn a_blocking_vectored_write_sends_every_buffer() {
    let [a, b] = hosts();
    let listener = TcpListener::bind_on(&b, ANY_PORT).unwrap();
    let mut client = TcpStream::connect_on(&a, listener.local_addr().unwrap()).unwrap();
    let buffers = ["", "one ", "", "two"].map(|text| IoSlice::new(text.as_bytes()));
    assert_eq!(client.write_vectored(&buffers).unwrap(), 7);
    assert_eq!(client.write_vectored(&[]).unwrap(), 0);
    drop(client);
    assert_eq!(std::io::read_to_string(listener.accept().unwrap().0).unwrap(), "one two");
}

#[test]
fn every_error_type_can_be_boxed_as_a_std_error() {
    use fastsock_session::client::{AttachError, CallError};
    use fastsock_session::{Errno, vcl::TlsError};

    fn message(error: impl std::error::Error + Send + Sync + 'static) -> String {
        Box::<dyn std::error::Error + Send + Sync>::from(error).to_string()
    }
    assert!(message("lcores = \"many\"".parse::<Config>().unwrap_err()).contains("lcores"));
    assert!(message(AttachError::Denied).contains("may not use the daemon"));
    assert_eq!(message(CallError::Dormant), Errno::NETDOWN.to_string());
    assert_eq!(message(TlsError { errno: Errno::INVAL, message: "no key".into() }), "no key");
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

    assert_eq!(kind(client.peer_addr()), ErrorKind::NotConnected);
    client.connect(server.local_addr().unwrap()).await.unwrap();
    assert_eq!(client.peer_addr().unwrap(), server.local_addr().unwrap());
}
