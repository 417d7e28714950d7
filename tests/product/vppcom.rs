//! `libvppcom.so`, under C programs that are built as its users build theirs.

use std::collections::BTreeSet;

use fastsock_tests::{CLIENT, Daemon, SERVER, Shell, Stand, build_folder, wait_until};

use crate::transparent_tls::self_signed;
use crate::{MIB, random_file};

/// `sources` is a pattern within the workspace.
fn compile(shell: &Shell, program: &str, sources: &str) {
    let (workspace, products) = (env!("CARGO_MANIFEST_DIR"), build_folder().display());
    // Through a link, because a shell would split pkg-config's answer at any space in the path.
    shell.run(&format!("ln -sfn '{products}' products"));
    let flags = "$(PKG_CONFIG_PATH=products/pkgconfig pkg-config --cflags --libs vppcom)";
    let strict = "-Wall -Wextra -Werror -pthread";
    shell.run(&format!("gcc {strict} -o {program} '{workspace}/..'/{sources} {flags}"));
}

fn functions(shell: &Shell, nm_arguments: &str) -> BTreeSet<String> {
    let symbols = shell.run(&format!("nm --dynamic --format=just-symbols {nm_arguments}"));
    symbols.lines().filter(|name| name.starts_with("vppcom_")).map(String::from).collect()
}

#[test]
fn the_cases_in_c_pass_and_call_every_function() {
    let daemon = Daemon::lab(&Shell::isolated());
    let shell = daemon.shell();
    compile(shell, "cases", "tests/guest/vppcom/*.c");
    compile(shell, "server", "examples/vppcom/server.c");
    let offered = functions(shell, "--defined-only products/libvppcom.so");
    assert_eq!(offered.len(), 45);
    assert_eq!(functions(shell, "--undefined-only cases"), offered);
    assert!(shell.run("readelf --dynamic cases").contains("[libvppcom.so.26.06]"));

    for name in ["here", "other"] {
        self_signed(shell, name, CLIENT);
    }
    let cases = shell.run("./cases");
    assert!(cases.lines().count() > 30, "{cases}");
    for case in cases.lines() {
        shell.run(&format!("./cases {case}"));
        wait_until("its sessions have closed", || daemon.open_sessions().is_empty());
    }
}

#[test]
fn the_examples_echo_between_the_hosts_that_their_settings_name() {
    let stand = Stand::lab();
    let shell = stand.daemon().shell();
    compile(shell, "server", "examples/vppcom/server.c");
    compile(shell, "client", "examples/vppcom/client.c");
    shell
        .write("vcl.conf", "vcl {\n app-socket-api /run/vpp/app_ns_sockets/b\n tx-fifo-size 8K\n}");
    let _server = shell.start("env VCL_CONFIG=vcl.conf ./server 7000");
    wait_until("the server listens", || stand.server.listens_on(7000));
    random_file(shell, "sent", 10 * MIB);
    shell.run(&format!("./client {SERVER} 7000 < sent > echoed"));
    shell.run("cmp sent echoed");
    stand.assert_carried(20 * MIB);

    let complaint = |variable| shell.attempt(&format!("env {variable} ./client {SERVER} 1")).stderr;
    assert!(complaint("VCL_APP_NAMESPACE_ID=c").contains("no host \"c\": make VCL's namespace id"));
    assert!(complaint("FASTSOCK_DIR=nowhere").contains("run `fastsock up`"));
}
