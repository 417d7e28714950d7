//! A TCP echo on port 7, on every lcore. Each buffer that the stack fills goes back to it to be
//! sent, so the program copies nothing.
//!
//! Usage: echo CONFIG

use std::io;

use fastsock::{Config, Event, Lcore, Socket, Stack};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let config = Config::load(std::env::args_os().nth(1).ok_or("usage: echo CONFIG")?)?;
    Ok(Stack::start(&config)?.run(serve).into_iter().collect::<io::Result<()>>()?)
}

fn serve(lcore: &mut Lcore) -> io::Result<()> {
    lcore.listen("default", ([0; 16], 7).into())?;
    println!("lcore {} is ready", lcore.index());
    while lcore.poll(None) {
        while let Some(event) = lcore.next_event() {
            match event {
                Event::Received(socket) | Event::Room(socket) => echo(lcore, socket),
                Event::Finished(socket) | Event::Failed(socket, _) => lcore.close(socket),
                _ => {}
            }
        }
    }
    Ok(())
}

/// Echoes while the send queue has room. Bytes left unread close the receive window, which slows
/// the sender down.
fn echo(lcore: &mut Lcore, socket: Socket) {
    while lcore.has_room(socket)
        && let Some(buffer) = lcore.receive(socket)
    {
        if lcore.send(socket, buffer).is_err() {
            lcore.abort(socket);
        }
    }
}
