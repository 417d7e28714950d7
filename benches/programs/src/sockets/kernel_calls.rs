//! What `read` and `write` cost on a kernel descriptor, beyond the system calls.
//!
//! std goes through the C library, and so through a preload; rustix enters the kernel itself. They
//! take turns in slices too short for the machine's speed to change.

use std::fs::File;
use std::io::{self, Read, Write};
use std::time::Instant;

const SLICES: usize = 201;
const CALLS_A_SLICE: u32 = 200;

/// The nanoseconds that the C library adds to `read`, and to `write`.
pub(crate) fn added_nanoseconds() -> io::Result<[f64; 2]> {
    let zero = &File::options().read(true).write(true).open("/dev/zero")?;
    Ok([
        excess(|| { zero }.read(&mut [0]), || Ok(rustix::io::read(zero, &mut [0])?))?,
        excess(|| { zero }.write(&[0]), || Ok(rustix::io::write(zero, &[0])?))?,
    ])
}

fn excess(
    wrapped: impl Fn() -> io::Result<usize>,
    direct: impl Fn() -> io::Result<usize>,
) -> io::Result<f64> {
    let slices = (0..SLICES).map(|_| Ok(nanoseconds(&wrapped)? - nanoseconds(&direct)?));
    let mut slices = slices.collect::<io::Result<Vec<_>>>()?;
    slices.sort_by(f64::total_cmp);
    Ok(slices[SLICES / 2])
}

fn nanoseconds(call: impl Fn() -> io::Result<usize>) -> io::Result<f64> {
    let start = Instant::now();
    (0..CALLS_A_SLICE).try_for_each(|_| call().map(drop))?;
    Ok(start.elapsed().as_nanos() as f64 / f64::from(CALLS_A_SLICE))
}
