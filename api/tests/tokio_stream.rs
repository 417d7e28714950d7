//! The async stream's halves, readiness, peeking and vectored writes.

mod common;

use std::io::{ErrorKind, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Waker};

use common::{ANY_PORT, hosts, kind, long_message};
use fastsock::tokio::tcp::ReuniteError;
use fastsock::tokio::{TcpListener, TcpStream};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The client's and the server's end of a new connection.
async fn connected() -> (TcpStream, TcpStream) {
    let [a, b] = hosts();
    let listener = TcpListener::bind_on(&b, ANY_PORT).await.unwrap();
    let client = TcpStream::connect_on(&a, listener.local_addr().unwrap()).await.unwrap();
    (client, listener.accept().await.unwrap().0)
}

async fn read_all(mut reader: impl AsyncRead + Unpin) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).await.unwrap();
    bytes
}

fn is_pending(future: Pin<&mut impl Future>) -> bool {
    future.poll(&mut Context::from_waker(Waker::noop())).is_pending()
}

/// Echoes with borrowed halves until the end of the stream.
async fn echo(mut stream: TcpStream) {
    let (mut reader, mut writer) = stream.split();
    tokio::io::copy(&mut reader, &mut writer).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn owned_halves_work_in_separate_tasks_and_dropping_the_writer_ends_the_stream() {
    let ((client, server), message) = (connected().await, long_message().leak() as &[u8]);
    let addresses = (server.peer_addr().unwrap(), server.local_addr().unwrap());
    let (reader, mut writer) = client.into_split();
    assert_eq!((reader.local_addr().unwrap(), writer.peer_addr().unwrap()), addresses);
    tokio::spawn(echo(server));
    tokio::spawn(async move { writer.write_all(message).await.unwrap() });
    assert!(read_all(reader).await == message);
}

#[tokio::test]
async fn the_write_half_outlives_the_read_half() {
    let (client, server) = connected().await;
    let (reader, mut writer) = client.into_split();
    drop(reader);
    writer.write_all(b"still open").await.unwrap();
    writer.shutdown().await.unwrap();
    assert_eq!(read_all(server).await, b"still open");
    assert_eq!(kind(writer.try_write(b"late")), ErrorKind::BrokenPipe);
}

#[tokio::test]
async fn only_dropping_an_owned_write_half_shuts_down_writing() {
    let (mut client, server) = connected().await;
    client.split().1.write_all(b"borrowed, ").await.unwrap();
    let (reader, writer) = client.into_split();
    let mut client = writer.reunite(reader).unwrap();
    client.write_all(b"reunited, ").await.unwrap();
    let (reader, writer) = client.into_split();
    writer.forget();
    assert_eq!(reader.as_ref().try_write(b"forgotten").unwrap(), 9);
    drop(reader);
    assert_eq!(read_all(server).await, b"borrowed, reunited, forgotten");
}

#[tokio::test]
async fn halves_of_different_streams_are_given_back() {
    let (client, server) = connected().await;
    let (client_reader, client_writer) = client.into_split();
    let (server_reader, server_writer) = server.into_split();
    let error = client_reader.reunite(server_writer).unwrap_err();
    assert!((&error as &dyn std::error::Error).to_string().contains("different streams"));
    let ReuniteError(client_reader, server_writer) = error;
    let client = client_reader.reunite(client_writer).unwrap();
    server_reader.reunite(server_writer).unwrap().write_all(b"intact").await.unwrap();
    assert_eq!(read_all(client).await, b"intact");
}

#[tokio::test]
async fn readable_waits_for_data_and_for_the_end_of_the_stream() {
    let ((mut client, server), mut buffer) = (connected().await, [0; 8]);
    assert_eq!(kind(server.try_read(&mut buffer)), ErrorKind::WouldBlock);
    let mut readable = pin!(server.readable());
    assert!(is_pending(readable.as_mut()));
    tokio::try_join!(readable, client.write_all(b"ab")).unwrap();
    assert_eq!(server.try_read(&mut buffer[..1]).unwrap(), 1);
    // The second byte keeps the stream readable, although nothing new arrives.
    server.readable().await.unwrap();
    assert_eq!(server.try_read(&mut buffer[1..]).unwrap(), 1);
    assert_eq!(&buffer[..2], b"ab");

    assert!(is_pending(pin!(server.readable())));
    tokio::try_join!(server.readable(), client.shutdown()).unwrap();
    assert_eq!(server.try_read(&mut buffer).unwrap(), 0);
}

#[tokio::test]
async fn readable_returns_when_the_connection_is_reset() {
    let (mut client, server) = connected().await;
    client.write_all(b"unread").await.unwrap();
    server.readable().await.unwrap();
    // Closing with unread data resets the connection.
    let (readable, ()) = tokio::join!(client.readable(), async { drop(server) });
    readable.unwrap();
    assert_eq!(kind(client.try_read(&mut [0])), ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn writable_waits_until_the_peer_reads() {
    let ((client, server), block) = (connected().await, [7; 1 << 16]);
    let mut sent = 0;
    // The peer does not read yet, so the queues must fill.
    loop {
        match client.try_write(&block) {
            Ok(count) => sent += count,
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::WouldBlock);
                if is_pending(pin!(client.writable())) {
                    break;
                }
            }
        }
    }
    let writer = tokio::spawn(async move {
        let total = sent + (12 << 20);
        while sent < total {
            client.writable().await.unwrap();
            // No other task writes, so there must be room.
            sent += client.try_write(&block).unwrap();
        }
        sent
    });
    assert_eq!(read_all(server).await.len(), writer.await.unwrap());
}

#[tokio::test]
async fn peek_waits_for_data_and_leaves_it_queued() {
    let ((mut client, server), mut buffer) = (connected().await, [0; 3]);
    assert!(is_pending(pin!(server.peek(&mut buffer))));
    let (count, ()) =
        tokio::try_join!(server.peek(&mut buffer), client.write_all(b"hello")).unwrap();
    assert_eq!(&buffer[..count], b"hel");
    drop(client);
    let (mut reader, _writer) = server.into_split();
    assert_eq!(reader.peek(&mut buffer).await.unwrap(), 3);
    assert_eq!(read_all(&mut reader).await, b"hello");
    assert_eq!(reader.peek(&mut buffer).await.unwrap(), 0);
}

/// Sends `message` as buffers of many sizes, some of them empty, and then shuts down writing.
async fn write_in_pieces(mut writer: impl AsyncWrite + Unpin, message: &[u8]) {
    assert!(writer.is_write_vectored());
    let (mut random, mut rest, mut buffers) = (fastrand::Rng::with_seed(2), message, Vec::new());
    while !rest.is_empty() {
        let longest = [1, 100, 200_000][random.usize(..3)];
        let (front, back) = rest.split_at(random.usize(..longest).min(rest.len()));
        buffers.push(IoSlice::new(front));
        rest = back;
    }
    let mut unsent = &mut buffers[..];
    while !unsent.is_empty() {
        let count = writer.write_vectored(unsent).await.unwrap();
        IoSlice::advance_slices(&mut unsent, count);
    }
    writer.shutdown().await.unwrap();
}

#[tokio::test]
async fn vectored_writes_resume_in_mid_buffer_and_keep_their_order() {
    let ((mut client, server), message) = (connected().await, long_message());
    let (reader, writer) = server.into_split();
    let ((), received) = tokio::join!(write_in_pieces(&mut client, &message), read_all(reader));
    assert!(received == message);
    let ((), received) = tokio::join!(write_in_pieces(writer, &message), read_all(client));
    assert!(received == message);
}

#[tokio::test]
async fn one_vectored_write_takes_all_buffers_that_fit() {
    let (mut client, server) = connected().await;
    let buffers = ["one ", "", "two "].map(|text| IoSlice::new(text.as_bytes()));
    assert_eq!(client.write_vectored(&buffers).await.unwrap(), 8);
    assert_eq!(client.split().1.write_vectored(&buffers).await.unwrap(), 8);
    assert_eq!(client.try_write_vectored(&buffers).unwrap(), 8);
    drop(client);
    assert_eq!(read_all(server).await, b"one two ".repeat(3));
}

#[tokio::test]
async fn nodelay_returns_what_was_set() {
    let (client, _server) = connected().await;
    assert!(!client.nodelay().unwrap());
    client.set_nodelay(true).unwrap();
    assert!(client.nodelay().unwrap());
}
