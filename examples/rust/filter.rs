//! A router with a rule that no ACL can express: it drops every packet that contains a given text.
//! The stack forwards the rest.
//!
//! Usage: filter CONFIG TEXT

use fastsock::{Config, Stack, Verdict};

const USAGE: &str = "usage: filter CONFIG TEXT";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let config = Config::load(arguments.next().ok_or(USAGE)?)?;
    let text = arguments.next().filter(|text| !text.is_empty()).ok_or(USAGE)?.into_bytes();

    Stack::start(&config)?.run(move |lcore| {
        let filter = |_, frame: &mut [u8]| {
            let is_banned = frame.windows(text.len()).any(|part| part == text);
            if is_banned { Verdict::Drop } else { Verdict::Pass }
        };
        println!("lcore {} is ready", lcore.index());
        while lcore.poll_frames(None, filter) {}
    });
    Ok(())
}
