//! Hidden descriptors that are closed or moved while in use.
#![cfg(not(loom))]

use std::io::{ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use fastsock_session::hidden_fd::{self, HiddenFd};

/// This is a single test, because the whole process shares one table of hidden descriptors.
#[test]
fn a_lease_keeps_its_descriptor_through_a_move_and_a_close() {
    let (near, mut far) = UnixStream::pair().unwrap();
    far.set_nonblocking(true).unwrap();
    let place = HiddenFd::new(near.into()).unwrap();

    let lease = place.get().unwrap();
    let is_open = |number| std::fs::exists(format!("/proc/self/fd/{number}")).unwrap();
    let old_numbers = std::thread::scope(|scope| {
        // The second move begins while the first is waiting for the lease.
        let old_numbers = [(); 2].map(|()| {
            let number = lease.as_raw_fd();
            scope.spawn(move || hidden_fd::evict(number).unwrap());
            while place.number() == number {
                std::thread::yield_now();
            }
            number
        });
        assert_eq!(old_numbers.map(is_open), [true; 2]);
        drop(lease);
        old_numbers
    });
    assert_eq!(old_numbers.map(is_open), [false; 2]);

    let lease = place.get().unwrap();
    place.close();
    assert!(place.get().is_none());
    assert_eq!(rustix::io::write(&lease, b"x"), Ok(1));
    assert_eq!(far.read(&mut [0; 2]).unwrap(), 1);
    assert_eq!(far.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    drop(lease);
    assert_eq!(far.read(&mut [0]).unwrap(), 0);
    assert_eq!(hidden_fd::all().count(), 0);
}
