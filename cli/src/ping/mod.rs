//! `fastsock ping`. Its lines and its exit status follow ping(8), so that scripts can read them.

mod options;
pub(crate) mod protocol;
mod summary;

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::control::{self, Client, Request};
use crate::exit::FAILED;
use crate::output;
use crate::signals::STOP_SIGNALS;
pub(crate) use options::Ping;
use protocol::{Event, Started};
use summary::Summary;

pub(crate) fn ping(options: &Ping) -> Result<ExitCode> {
    let request = options.request()?;
    let (to, size) = (request.destination, request.size);
    let replies_needed = request.deadline.and(request.count).unwrap_or(1);
    let (reply, mut events) = Client::require()?.open(&Request::Ping(request))?;
    let Started { host, source } = serde_json::from_value(reply)?;
    let is_interrupted = hang_up_at_a_signal(events.get_ref().try_clone()?)?;
    let print = |json: serde_json::Value, text: String| {
        output::print_part(&if options.json { format!("{json}\n") } else { text + "\n" })
    };
    print(
        json!({"event": "start", "host": host, "source": source, "destination": to, "size": size}),
        format!("PING {to} from {source} on host {host}: {size} bytes of data"),
    )?;

    let (mut summary, began) = (Summary::default(), Instant::now());
    let is_complete = loop {
        match control::receive::<Event>(&mut events) {
            Ok(Event::Done) => break true,
            Ok(event) => {
                summary.add(&event);
                if let Some(text) = line(&event).filter(|_| !options.quiet)
                    && !print(json!(event), text)?
                {
                    break true;
                }
            }
            Err(_) => break is_interrupted.load(Ordering::Acquire),
        }
    };
    let elapsed = began.elapsed();
    print(
        summary.json(elapsed),
        format!("\n--- {to} ping statistics ---\n{}", summary.text(elapsed)),
    )?;
    ensure!(is_complete, "the daemon has stopped: start it again with `fastsock up`");
    Ok(if summary.received < replies_needed { ExitCode::from(FAILED) } else { ExitCode::SUCCESS })
}

fn line(event: &Event) -> Option<String> {
    Some(match event {
        Event::Reply { seq, from, bytes, ttl, time_ms, duplicate, corrupt } => format!(
            "{bytes} bytes from {from}: icmp_seq={seq} ttl={ttl} time={time_ms:.3} ms{}{}",
            if *duplicate { " (DUP!)" } else { "" },
            if *corrupt { " (wrong data)" } else { "" },
        ),
        Event::Error { seq, from: Some(from), error } => {
            format!("From {from} icmp_seq={seq} {error}")
        }
        Event::Error { seq, from: None, error } => format!("icmp_seq={seq} not sent: {error}"),
        Event::Timeout { seq } => format!("no answer yet for icmp_seq={seq}"),
        Event::Request | Event::Done => return None,
    })
}

/// The first signal sets the flag and ends the stream of events, even if the daemon is stopped. A
/// later one ends the process, whose output may be blocked.
fn hang_up_at_a_signal(daemon: UnixStream) -> Result<Arc<AtomicBool>> {
    let mut signals = signal_hook::iterator::Signals::new(STOP_SIGNALS)?;
    let is_interrupted = Arc::new(AtomicBool::new(false));
    let flag = is_interrupted.clone();
    std::thread::spawn(move || {
        signals.forever().next();
        flag.store(true, Ordering::Release);
        _ = daemon.shutdown(Shutdown::Both);
        // timeout(1) sends its signal twice, and the second must not cut the summary off.
        std::thread::sleep(Duration::from_secs(1));
        signals.forever().next().map(signal_hook::low_level::emulate_default_handler)
    });
    Ok(is_interrupted)
}
