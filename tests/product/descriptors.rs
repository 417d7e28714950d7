//! The descriptor table and epoll, under churn and from several threads.

use fastsock_tests::{SERVER, Stand, wait_until};

use crate::{GUEST, preload};

#[test]
fn closed_sockets_and_epoll_sets_leave_no_descriptor() {
    let stand = Stand::lab();
    // The address exists on the stack alone.
    stand.server.start(&format!("{GUEST} churn-descriptors {SERVER}:0 100000")).slow().finish();
    wait_until("no session is left", || stand.daemon().show("session").is_empty());
}

#[test]
fn a_waiter_wakes_when_another_thread_adds_a_ready_socket() {
    for idle in ["sleep", "poll"] {
        let stand = crate::lab_with(&format!("idle = {idle:?}"));
        stand.server.run(&format!("{GUEST} wake-epoll {SERVER}:7000 500"));
    }
}

#[test]
fn sixteen_threads_connect_to_the_stack_and_the_kernel_at_once() {
    let stand = Stand::lab();
    let kernel = stand.daemon().shell();
    let _remote = stand.server.serve(&format!("{GUEST} tokio-server {SERVER}:7000"), 7000);
    let _loopback = kernel.start(&format!("{GUEST} tokio-server 127.0.0.1:7000"));
    wait_until("it listens", || !kernel.run("ss -Hlnt").is_empty());

    kernel
        .with(&preload())
        .run(&format!("{GUEST} connect-storm {SERVER}:7000 127.0.0.1:7000 1000"));
    // A handshake's three frames, for the quarter of the connections that must complete there.
    stand.assert_carried(16 * 250 * 3 * 54);
}
