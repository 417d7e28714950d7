//! Streams in which every lost, repeated or misplaced byte shows.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

const BLOCK: usize = 128 << 10;

/// Sends `bytes` from one seed while it checks as many from the other.
pub(crate) fn exchange(mut stream: &TcpStream, bytes: u64, [ours, theirs]: [u64; 2]) {
    std::thread::scope(|scope| {
        scope.spawn(move || {
            each_block(ours, bytes, |_, block| stream.write_all(block).unwrap());
            stream.shutdown(Shutdown::Write).unwrap();
        });
        let mut received = vec![0; BLOCK];
        each_block(theirs, bytes, |offset, block| {
            stream.read_exact(&mut received[..block.len()]).unwrap();
            assert!(received[..block.len()] == *block, "the block at byte {offset} is damaged");
        });
        assert_eq!(stream.read(&mut received).unwrap(), 0, "bytes follow the last");
    });
}

/// The stream's bytes from `offset`, a multiple of 8, on.
pub(crate) fn fill(seed: u64, offset: u64, block: &mut [u8]) {
    for (word, index) in block.as_chunks_mut().0.iter_mut().zip(offset / 8..) {
        let mixed = (index ^ seed << 48).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        *word = (mixed ^ mixed >> 29).to_le_bytes();
    }
}

fn each_block(seed: u64, bytes: u64, mut take: impl FnMut(u64, &[u8])) {
    let mut block = vec![0; BLOCK];
    for offset in (0..bytes).step_by(BLOCK) {
        fill(seed, offset, &mut block);
        take(offset, &block[..(bytes - offset).min(BLOCK as u64) as usize]);
    }
}
