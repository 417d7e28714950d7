//! Turns a burst of bytes into TCP frames. The port segments them (TSO) and computes their
//! checksums if it can. Otherwise both are done here, in software (GSO).

use std::cell::RefCell;
use std::net::IpAddr;
use std::ops::Range;

use arrayvec::ArrayVec;

use super::io::{MAX_BURST_SEGMENTS, Payload};
use super::segment::{CHECKSUM_AT, FIN, Header, PSH, SEQ_AT, Seq};
use crate::boundary::device::{Device, Frame};
use crate::net::flow::FlowKey;
use crate::net::output::{Egress, Emit, Headers, IpHeader, IpHeaderFields, build_with, set_length};
use crate::net::{ETHERNET_HEADER, ip};
use crate::util::checksum::{Sum, Summing};

const IPV4_CHECKSUM_AT: usize = ETHERNET_HEADER + 10;

pub(super) struct TxBurst<'a, P> {
    pub key: &'a FlowKey,
    pub marks: IpHeaderFields,
    pub header: &'a Header,
    pub payload: RefCell<&'a mut P>,
    pub mss: usize,
}

impl<P: Payload> Emit for TxBurst<'_, P> {
    #[inline(always)]
    fn emit<D: Device>(&self, device: &mut D, egress: &Egress) -> Option<()> {
        let length = self.payload.borrow().len();
        match (&self.key.local_address, &self.key.remote_address) {
            // The commonest case gets code of its own, without a loop or a choice of IP version.
            (&IpAddr::V4(local), &IpAddr::V4(remote)) if length <= self.mss => {
                let ip = self.ip_header(local.into(), remote.into());
                self.emit_frame(device, egress, &ip, 0..length, length)
            }
            _ => self.emit_frames(device, egress),
        }
    }
}

impl<P: Payload> TxBurst<'_, P> {
    #[inline(always)]
    fn ip_header(&self, source: IpAddr, destination: IpAddr) -> IpHeader {
        IpHeader { source, destination, protocol: ip::TCP, marks: self.marks }
    }

    #[inline(never)]
    fn emit_frames<D: Device>(&self, device: &mut D, egress: &Egress) -> Option<()> {
        let ip = &self.ip_header(self.key.local_address, self.key.remote_address);
        let (length, offloads) = (self.payload.borrow().len(), egress.offloads);
        let uses_tso = offloads.can_segment(self.mss);
        let (most, mut done) = (if uses_tso { length } else { self.mss }, 0);
        if length > 2 * most {
            done = self.emit_full_segments(device, egress, ip, (length - 1) / most);
        }
        loop {
            let end = length.min(done + most);
            self.emit_frame(device, egress, ip, done..end, length)?;
            if end == length {
                return Some(());
            }
            done = end;
        }
    }

    /// Sends up to `count` full segments from the front of the payload, which must be longer. Their
    /// headers are copies of one template, and their payloads are read in one pass. Returns the number
    /// of bytes sent.
    #[inline(always)]
    fn emit_full_segments<D: Device>(
        &self,
        device: &mut D,
        egress: &Egress,
        ip: &IpHeader,
        count: usize,
    ) -> usize {
        let (tcp_at, tcp_len) = (ETHERNET_HEADER + ip::header_len(ip.source), self.header.len());
        let (mut template, frame_len): (Headers, _) = ([0; _], tcp_at + tcp_len + self.mss);
        let flags = self.header.flags & !(PSH | FIN);
        let common_sum = self.write_headers(&mut template, egress, ip, (Seq(0), flags), self.mss);
        let mut frames = ArrayVec::<D::Frame, MAX_BURST_SEGMENTS>::new();
        while frames.len() < count.min(frames.capacity())
            && let Some(mut frame) = device.allocate_with(egress.port, frame_len)
            && frame.head().len() == frame_len
            && let Some(headers) = frame.head_mut().first_chunk_mut()
        {
            *headers = template;
            frames.push(frame);
        }

        let (mut checksums, mut bodies) = (
            ArrayVec::<&mut [u8], MAX_BURST_SEGMENTS>::new(),
            ArrayVec::<Summing<&mut [u8]>, MAX_BURST_SEGMENTS>::new(),
        );
        for (nth, frame) in frames.iter_mut().enumerate() {
            let (tcp, body) = frame.head_mut()[tcp_at..].split_at_mut(tcp_len);
            let seq = (self.header.seq + nth * self.mss).0;
            tcp[SEQ_AT..][..4].copy_from_slice(&seq.to_be_bytes());
            checksums.push(&mut tcp[CHECKSUM_AT..]);
            bodies.push(Summing::after(common_sum + Sum::field(seq), body));
        }
        self.payload.borrow_mut().copy_all(&mut bodies);
        if !egress.offloads.tcp_checksum {
            for (place, body) in checksums.iter_mut().zip(&bodies) {
                place[..2].copy_from_slice(&body.sum.checksum());
            }
        }
        drop((checksums, bodies));

        let sent = frames.len() * self.mss;
        for mut frame in frames {
            if egress.offloads.tcp_checksum {
                frame.request(ip.offload(tcp_len, None));
            }
            device.send(egress.port, frame);
        }
        sent
    }

    /// Sends `part` of the payload's `total` bytes. The port must segment a part that exceeds the MSS.
    #[inline(always)]
    fn emit_frame<D: Device>(
        &self,
        device: &mut D,
        egress: &Egress,
        ip: &IpHeader,
        part: Range<usize>,
        total: usize,
    ) -> Option<()> {
        let (tcp_at, tcp_len) = (ETHERNET_HEADER + ip::header_len(ip.source), self.header.len());
        let (payload, body) = (&mut *self.payload.borrow_mut(), part.end - part.start);
        let copy = |at, into: &mut [u8]| payload.copy(part.start + at, into);
        let (mut frame, body_sum) = build_with(device, egress.port, tcp_at + tcp_len, body, copy)?;
        let flags = self.header.flags & if part.end == total { !0 } else { !(PSH | FIN) };
        let (head, seq) = (frame.head_mut(), self.header.seq + part.start);
        let headers_sum = self.write_headers(head, egress, ip, (seq, flags), body);
        if egress.offloads.tcp_checksum {
            frame.request(ip.offload(tcp_len, (body > self.mss).then_some(self.mss as u16)));
        } else {
            head[tcp_at + CHECKSUM_AT..][..2].copy_from_slice(&(headers_sum + body_sum).checksum());
        }
        device.send(egress.port, frame);
        Some(())
    }

    /// Writes the headers for `body` bytes, with what a port that computes the TCP checksum expects in
    /// its field. For any other port, returns the sum of all that it covers but the body.
    #[inline(always)]
    fn write_headers(
        &self,
        head: &mut [u8],
        egress: &Egress,
        ip: &IpHeader,
        (seq, flags): (Seq, u8),
        body: usize,
    ) -> Sum {
        let (tcp_at, length) =
            (ETHERNET_HEADER + ip::header_len(ip.source), self.header.len() + body);
        let ipv4 = ip.write(head, egress);
        set_length(head, length, ipv4);
        let ports = (self.key.local_port, self.key.remote_port);
        let header_sum = self.header.write_as((seq, flags), &mut head[tcp_at..], ports);
        let pseudo_header = ip.pseudo_header() + Sum::field(length as u32);
        if egress.offloads.tcp_checksum {
            let uses_tso = body > self.mss;
            if uses_tso && ipv4.is_some() {
                head[IPV4_CHECKSUM_AT..][..2].fill(0);
            }
            let partial = if uses_tso { ip.pseudo_header() } else { pseudo_header }.partial();
            head[tcp_at + CHECKSUM_AT..][..2].copy_from_slice(&partial);
        }
        pseudo_header + header_sum
    }
}
