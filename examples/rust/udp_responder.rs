//! Answers each datagram to port 7 with its own text in capitals, in the buffer that it came in.
//!
//! Usage: udp-responder CONFIG

use std::io;

use fastsock::{Config, Lcore, Stack};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let config = Config::load(std::env::args_os().nth(1).ok_or("usage: udp-responder CONFIG")?)?;
    Ok(Stack::start(&config)?.run(respond).into_iter().collect::<io::Result<()>>()?)
}

fn respond(lcore: &mut Lcore) -> io::Result<()> {
    let socket = lcore.bind_udp("default", ([0; 16], 7).into())?;
    println!("lcore {} is ready", lcore.index());
    while lcore.poll(None) {
        // There is only one socket, so the events need not be told apart.
        while lcore.next_event().is_some() {}
        while lcore.has_room(socket)
            && let Some((mut buffer, sender)) = lcore.receive_from(socket)
        {
            buffer.make_ascii_uppercase();
            lcore.send_to(socket, buffer, sender)?;
        }
    }
    Ok(())
}
