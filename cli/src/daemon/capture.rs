//! The daemon's side of `fastsock capture`. It sends pcapng in parts, each preceded by its length.
//! An empty part marks the end, and the totals follow. The client asks for the end by shutting down
//! its sending side.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use fastsock_runtime::control::{Capture, Stack};
use fastsock_runtime::dataplane::{Captured, FrameFilter};
use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use serde_json::json;

use super::streaming::is_asked_to_end;
use crate::control::{self, CaptureRequest, CaptureTotals, Reply};

/// tcpdump's default snapshot length.
const WHOLE_FRAME: u32 = 262_144;
const PART: usize = 256 << 10;
/// This thread polls for frames, because waking it would cost the lcores a system call.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const INBOUND: u32 = 1;
const OUTBOUND: u32 = 2;

pub(super) fn serve(stack: &Stack, client: &UnixStream, request: &CaptureRequest) -> Result<()> {
    let snaplen = if request.snaplen == 0 { WHOLE_FRAME } else { request.snaplen.min(WHOLE_FRAME) };
    let started = stack.host(request.host.as_deref()).and_then(|host| {
        host.capture(request.port.as_deref(), snaplen as usize, || compile(&request.filter))
    });
    let capture = match started {
        Ok(capture) => capture,
        Err(refusal) => return control::send(client, &Reply::Err(refusal.reason)),
    };
    control::send(client, &Reply::Ok(json!(capture.ports)))?;
    // No timeout is needed, since a slow reader blocks only this thread.
    client.set_write_timeout(None)?;

    let (mut file, mut frames, mut is_ending) = (begin_file(&capture, snaplen)?, 0, false);
    loop {
        let frame = (request.count != Some(frames)).then(|| capture.take()).flatten();
        let is_drained = frame.is_none();
        if let Some(frame) = frame {
            file.write_pcapng_block(block(frame))?;
            frames += 1;
        }
        if file.get_ref().len() < PART && !is_drained {
            continue;
        }
        if !file.get_ref().is_empty() {
            send_part(client, &std::mem::take(file.get_mut()))?;
        }
        if is_drained && (is_ending || request.count == Some(frames)) {
            break;
        }
        if !is_ending
            && is_asked_to_end(client, if is_drained { POLL_INTERVAL } else { Duration::ZERO })?
        {
            is_ending = true;
            capture.stop();
        }
    }
    send_part(client, &[])?;
    control::send(client, &CaptureTotals { frames, missed: capture.missed() })
}

fn compile(expression: &str) -> Result<FrameFilter, String> {
    let program = pcap::Capture::dead(pcap::Linktype::ETHERNET)
        .and_then(|link| link.compile(expression, true))
        .map_err(|error| {
            format!("the filter is wrong ({error}): `man pcap-filter` has its words")
        })?;
    Ok(Box::new(move |frame| program.filter(frame)))
}

fn begin_file(capture: &Capture, snaplen: u32) -> Result<PcapNgWriter<Vec<u8>>> {
    let mut file = PcapNgWriter::new(Vec::new())?;
    for port in &capture.ports {
        let options = vec![
            InterfaceDescriptionOption::IfName(port.into()),
            InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO),
        ];
        let linktype = DataLink::ETHERNET;
        file.write_pcapng_block(InterfaceDescriptionBlock { linktype, snaplen, options })?;
    }
    Ok(file)
}

fn block(frame: Captured) -> EnhancedPacketBlock<'static> {
    let direction = if frame.is_outbound { OUTBOUND } else { INBOUND };
    EnhancedPacketBlock {
        interface_id: frame.port as u32,
        timestamp: frame.time.duration_since(UNIX_EPOCH).unwrap_or_default(),
        original_len: frame.length as u32,
        data: frame.bytes.into(),
        options: vec![EnhancedPacketOption::Flags(direction)],
    }
}

fn send_part(mut client: &UnixStream, part: &[u8]) -> Result<()> {
    client.write_all(&(part.len() as u32).to_le_bytes())?;
    Ok(client.write_all(part)?)
}
