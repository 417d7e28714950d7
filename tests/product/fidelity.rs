//! The corners of the socket API, and life beside the kernel.

use fastsock_tests::{Daemon, SERVER, Shell, Stand, wait_until};

use crate::{MIB, preload, script};

const PYTHON: &str = "python3 -B";

#[test]
fn the_socket_cases_pass_on_linux_and_on_the_stack() {
    let cases = script(PYTHON, "socket_cases.py");
    Shell::isolated().run(&cases);

    // With the kernel's loopback down, only the stack can have carried them.
    let stand = Stand::lab();
    stand.daemon().shell().run("ip link set lo down");
    stand.client.run(&cases);
    wait_until("all is freed", || stand.daemon().show("apps").is_empty());
}

#[test]
fn sockets_go_to_the_kernel_as_documented() {
    let stand = Stand::lab();
    stand.daemon().shell().with(&preload()).run(&script(PYTHON, "beside_kernel.py"));
}

#[test]
fn a_program_that_scribbles_on_shared_memory_harms_only_itself() {
    // A daemon that polls looks at the memory without being asked to.
    let config = format!("idle = \"poll\"\n{}", include_str!("../../cli/src/config/lab.toml"));
    let stand = Stand::on(&Daemon::up(&Shell::isolated(), &config));
    let _server = stand.server.serve("iperf3 -s", 5201);
    for seed in 0..3 {
        stand.client.run(&format!("{} {seed}", script(PYTHON, "scribble.py")));
    }
    wait_until("only the server is left", || stand.daemon().show("apps").len() == 1);
    stand.client.run(&format!("iperf3 -c {SERVER} -n 16M"));
    stand.assert_carried(MIB);
}
