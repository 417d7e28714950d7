//! VPP's settings under the shim.

use fastsock_tests::{SERVER, Stand, build_folder, wait_until};

use crate::{MIB, preload};

const CONFIG: &str = "vcl {
  rx-fifo-size 4000000
  tx-fifo-size 4000000
  app-scope-local
  app-scope-global
  api-socket-name /run/vpp/api.sock
}
";

#[test]
fn a_command_line_written_for_vpp_needs_only_another_library() {
    let stand = Stand::lab();
    let shell = stand.daemon().shell();
    shell.write("vcl.conf", CONFIG);
    shell.write("server.conf", "vcl {\n namespace-id b\n}\n");
    let server = shell.start(&format!("{} VCL_CONFIG=server.conf iperf3 -s -1 -p 1000", preload()));
    wait_until("the server listens on host b", || stand.server.listens_on(1000));
    let client = shell.attempt(&format!(
        "env LD_LIBRARY_PATH='{}' VCL_CONFIG=vcl.conf VCL_DEBUG=0 LDP_DEBUG=0 LDP_SID_BIT=9 \
         LDP_TLS_CERT_FILE= LDP_TLS_KEY_FILE= LD_PRELOAD=libfastsock.so \
         iperf3 -4 -c {SERVER} -p 1000 -n 8M --json",
        build_folder().display()
    ));
    assert!(client.status.success() && client.stderr.is_empty(), "{client:?}");
    assert!(client.stdout.contains("\"sndbuf_actual\":\t4000000"), "{}", client.stdout);
    server.finish();
    stand.assert_carried(MIB);
}

#[test]
fn unknown_settings_draw_a_warning_and_idle_ones_a_remark() {
    let stand = Stand::lab();
    stand.client.write("vcl.conf", "vcl {\n  heapsize 64M\n  rx-fifo-sise 4096\n}\n");
    let said = |variables: &str, program: &str| {
        stand.client.attempt(&format!("env VCL_CONFIG=vcl.conf {variables} {program}")).stderr
    };
    let curl = &format!("curl -s http://{SERVER}");
    let warning = "fastsock: vcl.conf:3: \"rx-fifo-sise\" is ignored: VCL has no such key\n";
    assert_eq!(said("LDP_SID_BIT=9", curl), warning);
    assert_eq!(said("", "true"), "");
    let debug = said("LDP_SID_BIT=9 LDP_DEBUG=1 LDP_TLS_CERT=x", curl);
    for line in ["vcl.conf:2: heapsize has no", "LDP_SID_BIT has no", "LDP_TLS_CERT is no variable"]
    {
        assert!(debug.contains(line), "{debug}");
    }
    assert!(said("VCL_CONFIG=absent.conf", curl).contains("cannot read absent.conf"));
}
