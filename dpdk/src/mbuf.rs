//! An owned packet buffer.

#![allow(unsafe_code)]

mod heads;

use std::ptr::NonNull;

use dpdk_sys as sys;
use fastsock_protocols::boundary::device::TransmitOffload;
use fastsock_session::Protocol;

pub(crate) const TCP: u8 = 6;
pub(crate) const UDP: u8 = 17;

/// A packet, in one buffer or a chain of them. Dropping it frees it.
#[derive(Debug)]
#[repr(transparent)]
pub struct Mbuf(NonNull<sys::rte_mbuf>);

// SAFETY: it has one owner, and its pool takes frees from any thread.
unsafe impl Send for Mbuf {}

impl Mbuf {
    /// The first buffer's bytes.
    #[inline]
    pub fn head(&self) -> &[u8] {
        // SAFETY: we own the chain, and it is borrowed as long as the slice is.
        unsafe { &*self.first().bytes() }
    }

    #[inline]
    pub fn head_mut(&mut self) -> &mut [u8] {
        // SAFETY: the chain is ours and borrowed, and no mbuf is cloned, so this is the only view.
        unsafe { &mut *self.first().bytes() }
    }

    /// The bytes of each buffer after the first.
    #[inline]
    pub fn tail(&self) -> impl Iterator<Item = &[u8]> {
        // SAFETY: we own the chain, and it is borrowed as long as the slices are.
        self.first().chain().skip(1).map(|segment| unsafe { &*segment.bytes() })
    }

    #[inline]
    pub fn is_chain(&self) -> bool {
        self.first().get(NB_SEGS) > 1
    }

    /// The length of the whole packet.
    #[inline]
    pub fn packet_len(&self) -> usize {
        self.first().get(PKT_LEN) as usize
    }

    /// Extends the packet by up to `wanted` bytes and returns them. They hold stale data. If the
    /// last buffer is full, this chains the mbuf from `another`, and returns `None` unless that is
    /// an empty one.
    #[inline]
    pub fn append(
        &mut self,
        wanted: usize,
        another: impl FnOnce() -> Option<Self>,
    ) -> Option<&mut [u8]> {
        let first = self.first();
        let mut last = first.chain().last().unwrap_or(first);
        if last.tailroom() == 0 {
            let count = first.get(NB_SEGS).checked_add(1)?;
            let added = std::mem::ManuallyDrop::new(another().filter(Self::is_blank)?).first();
            last.set(NEXT, Some(added));
            first.set(NB_SEGS, count);
            last = added;
        }
        let (old, extra) = (last.get(DATA_LEN), wanted.min(last.tailroom().into()) as u16);
        last.set(DATA_LEN, old + extra);
        first.set(PKT_LEN, first.get(PKT_LEN) + u32::from(extra));
        // SAFETY: only `self` refers to the bytes, and the segment grew only into its own tailroom.
        Some(unsafe { &mut (&mut *last.bytes())[old.into()..] })
    }

    /// Fills an empty packet. This is faster than `append`, because it reads back no field that it
    /// writes.
    #[inline(always)]
    pub fn fill_new(&mut self, write: &mut impl FnMut(&mut [u8]) -> usize) {
        let first = self.first();
        let room = usize::from(first.get(BUF_LEN) - first.get(DATA_OFF));
        // SAFETY: only `self` refers to the bytes, and the slice ends where the buffer does.
        let buffer = unsafe { std::slice::from_raw_parts_mut(first.bytes().cast(), room) };
        let length = write(buffer).min(room) as u16;
        first.set(DATA_LEN, length);
        first.set(PKT_LEN, length.into());
    }

    /// Whether the port found the IPv4 header's checksum good.
    #[inline]
    pub fn ip_checksum_good(&self) -> bool {
        self.has_flags(sys::FS_RX_IP_CHECKSUM_MASK, sys::FS_RX_IP_CHECKSUM_GOOD)
    }

    /// Whether the port reports the TCP or UDP data as intact. It may do so even if the checksum
    /// was never filled in, as virtio does for packets from its own machine.
    #[inline]
    pub fn transport_checksum_good(&self) -> bool {
        match self.first().get(OL_FLAGS) as u32 & sys::FS_RX_L4_CHECKSUM_MASK {
            // Intel's drivers report "good" whenever the card has found no error, and so also when
            // it has not looked past IPv6 extension headers.
            sys::FS_RX_L4_CHECKSUM_GOOD => !matches!(self.head().get(12..21),
                Some(&[0x86, 0xdd, .., next_header]) if !matches!(next_header, TCP | UDP)),
            flags => flags == sys::FS_RX_L4_CHECKSUM_UNFILLED,
        }
    }

    /// Asks the port to compute the checksum, and to segment if `segment_size` is set.
    ///
    /// # Panics
    /// If the headers are not all in the first buffer: drivers read them from there unchecked.
    pub fn request(&mut self, offload: TransmitOffload) {
        let TransmitOffload { ipv6, ip_header_len: l3, transport_header_len: l4, .. } = offload;
        let tcp = offload.protocol == Protocol::Tcp;
        assert!(14 + usize::from(l3) + usize::from(l4) <= self.head().len());
        let mss = offload.segment_size.unwrap_or(0);
        // SAFETY: we own the mbuf, and only its metadata is written.
        unsafe { sys::fs_mbuf_offload(self.0.as_ptr(), ipv6, tcp, l3, l4, mss) }
    }

    /// Whether a transmit checksum offload has been requested.
    pub fn awaits_checksum(&self) -> bool {
        self.first().get(OL_FLAGS) & sys::FS_TX_L4_CHECKSUM_MASK != 0
    }

    /// Inserts an 802.1Q tag. Returns whether there was enough headroom.
    pub fn tag(&mut self, vlan: u16) -> bool {
        // SAFETY: we own the mbuf, and DPDK checks its length and headroom.
        unsafe { sys::fs_mbuf_tag(self.0.as_ptr(), vlan) == 0 }
    }

    /// The VLAN id in the 802.1Q tag, if there is one.
    #[inline]
    pub fn vlan(&self) -> Option<u16> {
        let &[0x81, 0, high, low, _, _] = self.head().get(12..18)? else { return None };
        Some(u16::from_be_bytes([high, low]) & 0xfff)
    }

    /// Strips the 802.1Q tag if it has this VLAN id, and returns whether it did.
    pub fn untag(&mut self, vlan: u16) -> bool {
        let is_ours = self.vlan() == Some(vlan);
        // SAFETY: we own the mbuf, and its first buffer holds the whole tagged header.
        is_ours && unsafe { sys::fs_mbuf_untag(self.0.as_ptr()) == 0 }
    }

    /// Frees all of `mbufs`, more cheaply than dropping each.
    pub fn free_all(mbufs: &mut Vec<Self>) {
        // SAFETY: `Mbuf` is a transparent pointer, and the vector forgets those freed.
        unsafe {
            sys::fs_mbuf_free_bulk(mbufs.as_mut_ptr().cast(), mbufs.len() as u32);
            mbufs.set_len(0);
        }
    }

    fn is_blank(&self) -> bool {
        self.packet_len() == 0 && !self.is_chain()
    }

    #[inline]
    fn has_flags(&self, mask: u32, value: u32) -> bool {
        self.first().get(OL_FLAGS) & u64::from(mask) == u64::from(value)
    }

    #[inline]
    fn first(&self) -> Segment {
        Segment(self.0)
    }
}

impl Drop for Mbuf {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: we are the only owner; handing over to a port forgets the `Mbuf`.
        unsafe { sys::fs_mbuf_free(self.0.as_ptr()) }
    }
}

/// The offset of a field of type `T` in `rte_mbuf`.
struct Field<T>(u32, std::marker::PhantomData<T>);

const fn field<T>(offset: u32) -> Field<T> {
    Field(offset, std::marker::PhantomData)
}

const BUF_ADDR: Field<*mut u8> = field(sys::FS_MBUF_BUF_ADDR);
const BUF_LEN: Field<u16> = field(sys::FS_MBUF_BUF_LEN);
const DATA_OFF: Field<u16> = field(sys::FS_MBUF_DATA_OFF);
const DATA_LEN: Field<u16> = field(sys::FS_MBUF_DATA_LEN);
const PKT_LEN: Field<u32> = field(sys::FS_MBUF_PKT_LEN);
const OL_FLAGS: Field<u64> = field(sys::FS_MBUF_OL_FLAGS);
const NB_SEGS: Field<u16> = field(sys::FS_MBUF_NB_SEGS);
const NEXT: Field<Option<Segment>> = field(sys::FS_MBUF_NEXT);

/// One buffer of a live `Mbuf`'s chain. None outlives the method of `Mbuf` that made it.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Segment(NonNull<sys::rte_mbuf>);

impl Segment {
    #[inline]
    fn get<T>(self, field: Field<T>) -> T {
        // SAFETY: the mbuf is live, and the C compiler gave the offset of a field of this type.
        unsafe { self.0.byte_add(field.0 as usize).cast().read() }
    }

    #[inline]
    fn set<T>(self, field: Field<T>, value: T) {
        // SAFETY: the field is one of a live mbuf, which the caller has as `&mut Mbuf`.
        unsafe { self.0.byte_add(field.0 as usize).cast().write(value) }
    }

    #[inline]
    fn bytes(self) -> *mut [u8] {
        let start = self.get(BUF_ADDR).wrapping_add(self.get(DATA_OFF).into());
        std::ptr::slice_from_raw_parts_mut(start, self.get(DATA_LEN).into())
    }

    #[inline]
    fn tailroom(self) -> u16 {
        self.get(BUF_LEN) - self.get(DATA_OFF) - self.get(DATA_LEN)
    }

    /// This segment and those after it. Counting by `nb_segs` spares most packets a read of `next`,
    /// which is in the mbuf's second cache line.
    #[inline]
    fn chain(self) -> impl Iterator<Item = Self> {
        let mut left = self.get(NB_SEGS);
        std::iter::successors(Some(self), move |segment| {
            left = left.saturating_sub(1);
            if left == 0 { None } else { segment.get(NEXT) }
        })
    }
}
