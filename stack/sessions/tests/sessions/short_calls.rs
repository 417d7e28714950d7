//! Sends and receives that hold a queue's lock in place of a reference to their session.

use fastsock_session::client::{Flags, Handle, Socket};

use crate::server::{MIB, Server, read_all, write};

fn connected() -> (Server, Socket, Socket) {
    let mut server = Server::with_memory(8 * MIB);
    let program = server.attach();
    let listener = server.listen(program);
    let (near, far) = server.connect(program, &listener);
    // A short send needs the queue to have a chunk.
    server.transfer(&near, &far, 1);
    assert_eq!(write(&far, 4), 4);
    server.run_for(crate::harness::millis(10));
    (server, near, far)
}

fn send(handle: &Handle, is_held: &mut dyn FnMut() -> bool) -> Option<usize> {
    handle.send_short(&mut &b"last"[..], is_held)
}

fn receive(handle: &Handle, is_held: &mut dyn FnMut() -> bool) -> Option<usize> {
    handle.receive_ready(&mut &mut [0; 9][..], is_held)
}

#[test]
fn a_call_that_comes_after_the_close_moves_nothing() {
    let (mut server, near, far) = connected();
    assert_eq!([send, receive].map(|call| call(&near, &mut || false)), [None; 2]);
    server.settle();
    assert_eq!([read_all(&near), read_all(&far)], [4, 0]);
}

#[test]
fn a_close_waits_for_a_call_that_came_before_it() {
    for (call, bytes_for_peer) in [send, receive].into_iter().zip([4, 0]) {
        let (mut server, near, far) = connected();
        if bytes_for_peer > 0 {
            read_all(&near);
        }
        let (handle, mut near, mut closer) = (near.handle(), Some(near), None);
        let moved = call(handle, &mut || {
            let near = near.take();
            let closer = closer.insert(std::thread::spawn(|| drop(near)));
            for _ in 0..2000 {
                server.turn();
                std::thread::yield_now();
            }
            assert!(!closer.is_finished());
            true
        });
        closer.unwrap().join().unwrap();
        server.settle();
        assert_eq!((moved, read_all(&far)), (Some(4), bytes_for_peer));
        assert_eq!(far.receive(&mut &mut [0; 9][..], Flags::default()), Ok(0));
    }
}
