//! `fastsock capture`.

use std::io::{IsTerminal, Read, Write};
use std::net::Shutdown;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use fastsock_report::files;

use crate::control::{self, CaptureRequest, CaptureTotals, Client, Request};
use crate::signals::STOP_SIGNALS;
use crate::{delivery, output};

const GONE: &str = "the daemon has stopped; the frames so far are saved";
const OWNER_ONLY: u32 = 0o600;

#[derive(Args)]
pub(crate) struct Capture {
    /// Which frames, in tcpdump's words, such as `tcp port 80` [default: all]
    filter: Vec<String>,
    /// The pcapng file to write. An earlier one is kept as FILE.~N~ [default: standard output]
    #[arg(long, short = 'w', short_alias = 'o', value_name = "FILE")]
    output: Option<PathBuf>,
    /// Whose ports [default: the first host's]
    #[arg(long)]
    host: Option<String>,
    /// Only this port
    #[arg(long, short = 'i')]
    port: Option<String>,
    /// Stop after this many frames [default: at Ctrl-C]
    #[arg(long, short, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Keep only this many bytes of each frame; 0 keeps all
    #[arg(long, short, value_name = "BYTES", default_value_t = 0)]
    snaplen: u32,
}

pub(crate) fn capture(
    Capture { filter, output, host, port, count, snaplen }: Capture,
) -> Result<()> {
    let path = output.filter(|path| path.as_os_str() != "-");
    ensure!(
        path.is_some() || !std::io::stdout().is_terminal(),
        "a capture is not text: add `-w FILE`, or pipe it into `tcpdump -nr -`"
    );
    let request = CaptureRequest { host, port, filter: filter.join(" "), count, snaplen };
    let (ports, mut stream) = Client::require()?.open(&Request::Capture(request))?;
    // The file is created only after the daemon has agreed, so that a refusal leaves an older file
    // as it was.
    let mut file: Box<dyn Write> = match &path {
        Some(path) => {
            let (file, backup) = files::create(path, OWNER_ONLY, &[])?;
            delivery::report_backup(backup);
            Box::new(file)
        }
        None => Box::new(std::io::stdout()),
    };
    stop_at_a_signal(stream.get_ref().try_clone()?)?;
    eprintln!("capturing on {}", crate::table::cell(&ports));

    let mut part = Vec::new();
    loop {
        let mut length = [0; 4];
        stream.read_exact(&mut length).context(GONE)?;
        part.resize(u32::from_le_bytes(length) as usize, 0);
        stream.read_exact(&mut part).context(GONE)?;
        if part.is_empty() {
            break;
        }
        if !output::write_part(&mut file, &part).context("cannot write the capture")? {
            return Ok(());
        }
    }
    let CaptureTotals { frames, missed } = control::receive(&mut stream).context(GONE)?;
    eprintln!("{frames} frames captured, and {missed} missed because they came too fast");
    Ok(())
}

/// The first signal asks the daemon to finish the capture, and a second ends the process.
fn stop_at_a_signal(daemon: std::os::unix::net::UnixStream) -> Result<()> {
    let mut signals = signal_hook::iterator::Signals::new(STOP_SIGNALS)?;
    std::thread::spawn(move || {
        signals.forever().next();
        _ = daemon.shutdown(Shutdown::Write);
        signals.forever().next().map(signal_hook::low_level::emulate_default_handler)
    });
    Ok(())
}
