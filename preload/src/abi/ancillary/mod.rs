//! Control messages: cmsg(3).

mod received;
mod sent;

use std::ffi::c_int;
use std::ops::Range;

use fastsock_session::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(crate) use self::received::{Writer, split_time};
pub(crate) use self::sent::apply;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    len: usize,
    level: c_int,
    kind: c_int,
}

const HEADER_LEN: usize = size_of::<Header>();

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PacketInfo {
    interface: u32,
    local: [u8; 4],
    destination: [u8; 4],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PacketInfo6 {
    address: [u8; 16],
    interface: u32,
}

/// Yields each message's level, its type and the range of its data. The iterator ends after an
/// error.
fn messages(control: &[u8]) -> impl Iterator<Item = Result<(c_int, c_int, Range<usize>), Errno>> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let start = std::mem::replace(&mut next, usize::MAX);
        let (header, rest) = Header::read_from_prefix(control.get(start..)?).ok()?;
        if !(HEADER_LEN..=HEADER_LEN + rest.len()).contains(&header.len) {
            return Some(Err(Errno::INVAL));
        }
        next = start + header.len.next_multiple_of(size_of::<usize>());
        Some(Ok((header.level, header.kind, start + HEADER_LEN..start + header.len)))
    })
}

/// The descriptors in `SCM_RIGHTS` messages, each with its offset.
pub(crate) fn rights(control: &[u8]) -> impl Iterator<Item = (usize, c_int)> {
    messages(control)
        .flatten()
        .filter(|&(level, kind, _)| (level, kind) == (libc::SOL_SOCKET, libc::SCM_RIGHTS))
        .flat_map(|(_, _, data)| data.step_by(size_of::<c_int>()))
        .filter_map(|offset| Some((offset, c_int::read_from_prefix(&control[offset..]).ok()?.0)))
}
