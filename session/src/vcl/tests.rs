use proptest::prelude::*;

use super::*;

fn parse(text: &str) -> VclConfig {
    let mut config = VclConfig::default();
    config.apply_file("vcl.conf", text.as_bytes());
    config
}

const USUAL: &str = "# for iperf3
vcl {
  rx-fifo-size 4194304
  tx-fifo-size 0x10000
  app-scope-global
  api-socket-name /run/vpp/api.sock
  namespace-id b
  use-mq-eventfd
  max-workers 4
  session-timeout 2.5
}
";

#[test]
fn a_file_reads_the_same_however_it_was_typed_or_saved() {
    let expected = VclConfig {
        namespace_id: "b".into(),
        max_workers: 4,
        rx_fifo_size: 4 << 20,
        tx_fifo_size: 64 << 10,
        session_timeout: Duration::from_millis(2500),
        use_mq_eventfd: true,
        ..VclConfig::default()
    };
    let body = USUAL.split_once('\n').unwrap().1;
    for text in [
        USUAL.to_owned(),
        format!("\u{feff}{}", body.replace('\n', "\r\n")),
        USUAL.replace('\n', "\r"),
        USUAL.replace('\n', "\t# why { not }\n"),
        USUAL.replace("vcl {", "vcl\n{").replace("4194304", "4M").replace(" b\n", " \"b\"\n"),
        body.replace('\n', " ").replace("vcl {", "vcl{"),
        format!("unix {{ nodaemon }}\n{USUAL}session {{ enable }}"),
    ] {
        let config = parse(&text);
        assert_eq!(config.debug_notes.len(), 2, "{text}");
        assert_eq!(VclConfig { debug_notes: Vec::new(), ..config }, expected, "{text}");
    }
}

#[test]
fn what_is_skipped_is_named_with_its_line() {
    for line in [
        "rx-fifo-sise 4096",
        "rx-fifo-size",
        "rx-fifo-size 4 M",
        "rx-fifo-size 4,000",
        "rx-fifo-size = 4096",
        "namespace-id: b",
        "max-workers 0",
        "session-timeout -1",
        "use-mq-eventfd off",
    ] {
        let mut config = parse(&format!("vcl {{\n{line}\n}}"));
        let (warning, key) = (config.warnings.remove(0), line.split(' ').next().unwrap());
        assert!(warning.starts_with(&format!("vcl.conf:2: {key:?} is ignored")), "{warning}");
        assert_eq!(config, VclConfig::default());
    }
    assert!(parse("namespace-id b").warnings[0].contains("inside `vcl { }`"));
}

#[test]
fn a_key_outside_the_braces_is_named() {
    let config = parse("namespace-id a\nvcl {\n}\nmax-workers 9");
    let expected = ["vcl.conf:1: \"namespace-id\"", "vcl.conf:4: \"max-workers\""];
    assert_eq!(
        config.warnings,
        expected.map(|it| format!("{it} is ignored: it belongs inside `vcl {{ }}`"))
    );
    assert_eq!(VclConfig { warnings: Vec::new(), ..config }, VclConfig::default());
}

#[test]
fn a_key_that_is_skipped_spares_the_rest_of_its_line() {
    for skipped in ["heapsize 64 M", "heapsize", "huge_page on", "rx-fifo-sise 1", "max-workers 0"]
    {
        assert_eq!(parse(&format!("vcl {{ {skipped} namespace-id b }}")).namespace_id, "b");
    }
}

#[test]
fn variables_override_the_file_and_an_app_socket_a_namespace_id() {
    let mut config = parse(USUAL);
    let mut host_with = |name, value: &str| {
        config.apply_variable(name, value.into());
        config.host().to_owned()
    };
    assert_eq!(host_with("VCL_APP_NAMESPACE_ID", ""), "b");
    assert_eq!(host_with("VCL_APP_NAMESPACE_ID", "default"), "");
    assert_eq!(host_with("VCL_APP_NAMESPACE_ID", "c"), "c");
    assert_eq!(host_with("VCL_VPP_SAPI_SOCKET", "/run/vpp/app_ns_sockets/default"), "c");
    assert_eq!(host_with("VCL_VPP_SAPI_SOCKET", "/run/vpp/app_ns_sockets/d"), "d");
    assert_eq!(config.warnings, [""; 0]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_words_leave_usable_settings(words in prop::collection::vec(prop::sample::select(&[
        "vcl", "{", "}", "\n", "#", "rx-fifo-size", "max-workers", "session-timeout", "heapsize",
        "huge_page", "namespace-id", "0", "999", "99999999999G", "0x", "1e99", "nan", "é", "\"",
    ]), 0..30)) {
        let config = parse(&format!("vcl {{ {}", words.join(" ")));
        prop_assert!((1..=MAX_WORKERS).contains(&config.max_workers));
        prop_assert!(config.rx_fifo_size > 0 && !config.session_timeout.is_zero());
    }
}
