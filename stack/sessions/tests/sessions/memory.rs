//! Queue memory is shared fairly, and goes back to the system.

use std::time::Instant;

use fastsock_session::client::Socket;
use fastsock_session::shared::{CHUNK_SIZE, Opt};

use crate::harness::{millis, secs};
use crate::server::{MIB, Server, open, read_all, write};

const WRITABLE: u32 = libc::EPOLLOUT as u32;

/// Writes to each socket until none takes any more.
fn fill<'a>(server: &mut Server, sockets: impl Iterator<Item = &'a Socket> + Clone) {
    while sockets.clone().map(|socket| write(socket, MIB)).sum::<usize>() > 0 {
        server.run_for(millis(50));
    }
}

#[test]
fn clients_that_stop_reading_leave_the_others_their_speed() {
    let mut server = Server::with_memory(32 * MIB);
    let [web, stalled, healthy] = [(); 3].map(|()| server.attach());
    let listener = server.listen(web);
    let download = |server: &mut Server| {
        let (client, served) = server.connect(healthy, &listener);
        server.transfer(&served, &client, 20 * MIB)
    };
    let alone = download(&mut server);
    let connect = |_| {
        let client = open(stalled);
        client.set_option(Opt::ReceiveBuffer, 4096).unwrap();
        server.connect_from(client, &listener)
    };
    let crowd: Vec<_> = (0..150).map(connect).collect();
    fill(&mut server, crowd.iter().map(|(_, served)| served));
    assert!(download(&mut server) <= 4 * alone);
    assert_eq!(server.counter("app_send_memory_exhausted"), 0);
}

#[test]
fn uploads_that_are_never_read_leave_new_clients_answered() {
    let mut server = Server::with_memory(32 * MIB);
    let [web, uploader, healthy] = [(); 3].map(|()| server.attach());
    let listener = server.listen(web);
    // They all connect while memory is plentiful, so their windows promise more than there is.
    let crowd: Vec<_> = (0..300).map(|_| server.connect(uploader, &listener)).collect();
    fill(&mut server, crowd.iter().map(|(client, _)| client));
    assert!(server.counter("app_receive_memory_exhausted") > 0);
    for _ in 0..20 {
        let (client, served) = server.connect(healthy, &listener);
        assert_eq!(server.transfer(&client, &served, 5000), millis(1));
    }
}

#[test]
fn a_writer_waits_for_an_empty_pool_and_is_woken() {
    let mut server = Server::with_memory(2 * MIB);
    let [writer, reader] = [(); 2].map(|()| server.attach());
    let listener = server.listen(reader);
    let mut crowd: Vec<_> = (0..80).map(|_| server.connect(writer, &listener)).collect();
    let (late, its_peer) = crowd.pop().unwrap();
    fill(&mut server, crowd.iter().map(|(client, _)| client));
    assert_eq!((write(&late, 100), late.readiness(WRITABLE)), (0, 0));
    server.settle();
    assert!(server.counter("app_send_memory_exhausted") > 0);
    drop(crowd);
    server.run_for(secs(1));
    assert_eq!((late.readiness(WRITABLE), write(&late, 100)), (WRITABLE, 100));
    server.settle();
    assert_eq!(read_all(&its_peer), 100);
}

#[test]
fn a_blocked_writer_is_woken_when_its_share_grows_a_little() {
    let mut server = Server::with_memory(8 * MIB);
    let [program, reader] = [(); 2].map(|()| server.attach());
    let listener = server.listen(program);
    let [other, (writer, _unread)] = [(); 2].map(|()| {
        let client = open(reader);
        client.set_option(Opt::ReceiveBuffer, 4096).unwrap();
        let (client, served) = server.connect_from(client, &listener);
        fill(&mut server, [&served].into_iter());
        (served, client)
    });
    // A write tries once more when it times out, so only the time tells whether it was woken.
    let timeout = secs(20);
    writer.set_option(Opt::SendTimeout, timeout.as_millis() as i32).unwrap();
    writer.set_nonblocking(false);
    std::thread::scope(|scope| {
        let (sender, receiver) = std::sync::mpsc::channel();
        let (began, writer) = (Instant::now(), &writer);
        let blocked = scope.spawn(move || {
            let thread = std::fs::canonicalize("/proc/thread-self").unwrap();
            sender.send(thread.join("status")).unwrap();
            write(writer, 1)
        });
        let status = receiver.recv().unwrap();
        server.run_until("the writer sleeps", millis(1), |_| {
            std::fs::read_to_string(&status).unwrap().contains("State:\tS")
        });
        drop(other);
        server.run_until("the write returns", millis(100), |_| blocked.is_finished());
        assert_eq!(blocked.join().unwrap(), 1);
        assert!(began.elapsed() < timeout, "the writer was not woken");
    });
    assert_eq!(writer.readiness(WRITABLE), 0, "less than a third of the queue should be free");
}

#[test]
fn a_busy_moment_leaves_no_memory_behind() {
    let mut server = Server::with_memory(256 * MIB);
    let program = server.attach();
    let listener = server.listen(program);
    let crowd: Vec<_> = (0..20).map(|_| server.connect(program, &listener)).collect();
    fill(&mut server, crowd.iter().map(|(client, _)| client));
    assert!(server.total(|app| app.buffer_bytes) > 20 * MIB);
    while crowd.iter().map(|(_, served)| read_all(served)).sum::<usize>() > 0 {
        server.run_for(millis(50));
    }
    // The connections stay open, and the program does nothing more.
    let is_back = |server: &mut Server| server.total(|app| app.buffer_bytes) <= 16 * CHUNK_SIZE;
    server.run_until("the memory is back", secs(1), is_back);
    server.run_until("the lcore has nothing left to do", secs(1), |it| {
        it.apps.next_deadline().is_none()
    });
    server.transfer(&crowd[0].0, &crowd[0].1, 3 * MIB);
}
