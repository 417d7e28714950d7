//! Running the roles of `tests/guest/crowd.py`.

use fastsock_tests::{Process, SERVER, Shell, Signal};

pub(crate) fn start(host: &Shell, role: &str, port: u16, numbers: &str) -> Process {
    host.start(&format!(
        "{} {role} {SERVER} {port} {numbers}",
        crate::script(crate::PYTHON, "crowd.py")
    ))
}

/// Returns once it listens.
pub(crate) fn serve(host: &Shell, port: u16, numbers: &str) -> Process {
    let mut server = start(host, "serve", port, numbers);
    server.await_output("listening");
    server
}

/// Lets a role go on from a stage at which it waits, once it has reached it.
pub(crate) fn pass(role: &mut Process, stage: &str) {
    role.await_output(stage);
    role.pid().signal(Signal::SIGUSR1);
}
