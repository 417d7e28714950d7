//! Servers that give up root, the file system or their environment.

use fastsock_tests::{SERVER, Stand, is_root};

use crate::{PYTHON, script, skip};

fn assert_greets(stand: &Stand, loss: &str) {
    let server = stand.server.serve(&format!("{} {loss}", script(PYTHON, "privileges.py")), 7000);
    assert_eq!(stand.client.run(&format!("socat -u TCP:{SERVER}:7000 -")), "hello", "{loss}");
    server.finish();
}

#[test]
fn a_server_may_give_up_root_before_its_first_socket() {
    if !is_root() {
        return skip("changing user needs root");
    }
    let stand = Stand::lab();
    stand.server.run("mkdir empty");
    for call in ["setuid", "seteuid", "setreuid", "setresuid", "chroot"] {
        assert_greets(&stand, call);
    }
    stand.assert_carried(5 * 5);
}

#[test]
fn a_worker_with_an_empty_environment_can_be_passed_a_connection() {
    let stand = Stand::lab();
    assert_greets(&stand, "environment");
    stand.assert_carried(5);
}
