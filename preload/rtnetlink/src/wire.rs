//! The framing of netlink(7): messages, their fixed headers and their attributes.

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const NOOP: u16 = libc::NLMSG_NOOP as u16;
pub const ERROR: u16 = libc::NLMSG_ERROR as u16;
pub const DONE: u16 = libc::NLMSG_DONE as u16;
pub const MULTI: u16 = libc::NLM_F_MULTI as u16;
const ALIGNMENT: usize = 4;

/// `struct nlmsghdr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub len: u32,
    pub kind: u16,
    pub flags: u16,
    pub sequence: u32,
    pub port_id: u32,
}

/// `struct ifinfomsg`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct LinkHeader {
    pub family: u8,
    pub padding: u8,
    pub hardware_type: u16,
    pub index: u32,
    pub flags: u32,
    pub changed_flags: u32,
}

/// `struct ifaddrmsg`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct AddressHeader {
    pub family: u8,
    pub length: u8,
    pub flags: u8,
    pub scope: u8,
    pub index: u32,
}

/// `struct rtmsg`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RouteHeader {
    pub family: u8,
    pub destination_length: u8,
    pub source_length: u8,
    pub tos: u8,
    pub table: u8,
    pub protocol: u8,
    pub scope: u8,
    pub kind: u8,
    pub flags: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub header: Header,
    pub payload: Vec<u8>,
}

impl Message {
    /// A message whose payload begins with `fixed`, and whose header has only its type.
    pub fn new(kind: u16, fixed: &(impl IntoBytes + Immutable + ?Sized)) -> Self {
        Self { header: Header { kind, ..Header::default() }, payload: fixed.as_bytes().into() }
    }

    pub fn with(mut self, attribute: u16, value: &(impl IntoBytes + Immutable + ?Sized)) -> Self {
        push_attribute(&mut self.payload, attribute, value.as_bytes());
        self
    }

    pub(crate) fn with_optional(self, attribute: u16, value: Option<&[u8]>) -> Self {
        value.into_iter().fold(self, |message, value| message.with(attribute, value))
    }

    /// The bytes that it takes in a datagram.
    pub fn size(&self) -> usize {
        (size_of::<Header>() + self.payload.len()).next_multiple_of(ALIGNMENT)
    }

    pub fn append_to(&self, datagram: &mut Vec<u8>) {
        let len = (size_of::<Header>() + self.payload.len()) as u32;
        datagram.extend(Header { len, ..self.header }.as_bytes());
        datagram.extend(&self.payload);
        pad(datagram);
    }
}

pub(crate) fn push_attribute(bytes: &mut Vec<u8>, attribute: u16, value: &[u8]) {
    bytes.extend([(4 + value.len()) as u16, attribute].as_bytes());
    bytes.extend(value);
    pad(bytes);
}

fn pad(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
}

/// Splits off a record of `len` bytes and its padding, and returns what follows its header.
fn take_record<'a>(bytes: &mut &'a [u8], header_len: usize, len: usize) -> Option<&'a [u8]> {
    let body = bytes.get(header_len..len)?;
    *bytes = bytes.get(len.next_multiple_of(ALIGNMENT)..).unwrap_or_default();
    Some(body)
}

/// Each message's header and payload. Like the kernel, it stops at the first malformed one.
pub fn messages(mut datagram: &[u8]) -> impl Iterator<Item = (Header, &[u8])> {
    std::iter::from_fn(move || {
        let (header, _) = Header::read_from_prefix(datagram).ok()?;
        Some((header, take_record(&mut datagram, size_of::<Header>(), header.len as usize)?))
    })
}

/// The attributes that follow a message's fixed header.
#[derive(Clone, Copy)]
pub struct Attributes<'a>(&'a [u8]);

impl<'a> Attributes<'a> {
    /// Splits a payload. A short fixed header, as old programs send, is padded with zeros.
    pub fn after<T: FromBytes + IntoBytes>(payload: &'a [u8]) -> (T, Self) {
        let mut fixed = T::new_zeroed();
        let (start, rest) = payload.split_at(size_of::<T>().min(payload.len()));
        fixed.as_mut_bytes()[..start.len()].copy_from_slice(start);
        (fixed, Self(rest))
    }

    /// If an attribute is repeated the last one counts, as in the kernel.
    pub fn get(mut self, wanted: u16) -> Option<&'a [u8]> {
        let all = std::iter::from_fn(move || {
            let ([len, kind], _) = <[u16; 2]>::read_from_prefix(self.0).ok()?;
            Some((kind & libc::NLA_TYPE_MASK as u16, take_record(&mut self.0, 4, len.into())?))
        });
        all.filter(|(kind, _)| *kind == wanted).last().map(|(_, value)| value)
    }

    pub fn number(self, wanted: u16) -> Option<u32> {
        Some(u32::from_ne_bytes(*self.get(wanted)?.first_chunk()?))
    }

    pub fn text(self, wanted: u16) -> Option<&'a [u8]> {
        self.get(wanted)?.split(|&byte| byte == 0).next()
    }
}
