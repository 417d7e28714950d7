//! The corners of the socket API, and life beside the kernel.

use fastsock_tests::{Shell, Stand, wait_until};

use crate::{PYTHON, preload, script};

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
