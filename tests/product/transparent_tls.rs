//! Programs that know nothing of TLS, under `LDP_TRANSPARENT_TLS`, with OpenSSL on Linux as peer.

use fastsock_tests::{KernelLink, Load, Nginx, SERVER, Shell, Side, Stand};

use crate::{MIB, PYTHON, preload, random_file};

const CURVE: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
const REMEDY: &str = "to trust it, set FASTSOCK_TLS_CA_FILE";

/// Makes `NAME.key` and `NAME.crt`, which is for `address` and for `server.test`.
fn certify(shell: &Shell, name: &str, address: &str, options: &str) {
    shell.run(&format!(
        "openssl req -x509 {options} -nodes -keyout {name}.key -out {name}.crt -subj /CN={name} \
         -addext subjectAltName=IP:{address},DNS:server.test"
    ));
}

pub(crate) fn self_signed(shell: &Shell, name: &str, address: &str) {
    certify(shell, name, address, CURVE);
}

/// Makes `authority.crt`, and the server's pair under it.
fn issued(shell: &Shell) {
    self_signed(shell, "authority", "198.18.0.9");
    let under = "-CA authority.crt -CAkey authority.key -addext basicConstraints=CA:false";
    certify(shell, "server", SERVER, &format!("-newkey rsa:2048 {under}"));
}

pub(crate) fn as_server(certificate: &str, key: &str) -> String {
    format!("env LDP_TRANSPARENT_TLS=1 LDP_TLS_CERT_FILE={certificate} LDP_TLS_KEY_FILE={key}")
}

#[test]
fn curl_and_openssl_fetch_from_a_plain_nginx() {
    let mut stand = Stand::mixed(KernelLink::Tap, Side::Server);
    issued(&stand.client);
    random_file(&stand.client, "large", 20 * MIB);
    stand.server.wrap(&as_server("server.crt", "server.key"));
    let site = "sendfile on; server { listen 443; location /hello { return 200 \"$scheme\\n\"; } }";
    let nginx = Nginx::start(&stand.server, "nginx", 2, site);

    let curl = |options: &str, path: &str| {
        stand.client.attempt(&format!("curl -fsS {options} https://{SERVER}/{path}"))
    };
    for options in ["--tlsv1.3", "--tls-max 1.2", "--http1.0"] {
        assert!(
            curl(&format!("--cacert authority.crt {options} -o copy"), "large").status.success()
        );
        stand.client.run("cmp copy large");
    }
    stand.assert_carried(60 * MIB);
    stand.client.write("request", "GET /hello HTTP/1.0\r\n\r\n");
    let checked = format!("-verify_return_error -CAfile authority.crt -verify_ip {SERVER}");
    let answer =
        stand.client.run(&format!("openssl s_client -quiet {checked} {SERVER}:443 < request"));
    assert!(answer.starts_with("HTTP/1.1 200") && answer.ends_with("\r\n\r\nhttp\n"), "{answer}");

    const UNTRUSTED: i32 = 60;
    assert_eq!(curl("", "hello").status.code(), Some(UNTRUSTED));
    let in_the_clear = stand.client.attempt(&format!("curl -fs http://{SERVER}:443/hello"));
    assert!(!in_the_clear.status.success() && in_the_clear.stdout.is_empty());

    nginx.upgrade();
    for options in ["", "-H 'Connection: close'"] {
        Load::start(&stand, &format!("{options} https://{SERVER}/hello")).stop().assert_flawless();
    }
}

#[test]
fn a_plain_client_refuses_a_bad_certificate() {
    let stand = Stand::mixed(KernelLink::Tap, Side::Client);
    issued(&stand.server);
    self_signed(&stand.server, "elsewhere", "198.18.0.9");
    // Newer versions of OpenSSL refuse a negative number of days, and older ones take no dates.
    let sign = "openssl x509 -in server.crt -key server.key -out expired.crt";
    let dates = "-not_before 20200101000000Z -not_after 20200102000000Z";
    stand.server.run(&format!("sh -c '{sign} {dates} || {sign} -days -1'"));
    let pairs = [("server", "server"), ("elsewhere", "elsewhere"), ("expired", "server")];
    let sites = pairs.iter().zip(441..).map(|((certificate, key), port)| {
        format!(
            "server {{ listen {port} ssl; ssl_protocols TLSv1.2 TLSv1.3;
             ssl_certificate {certificate}.crt; ssl_certificate_key {key}.key;
             return 200 \"$scheme $ssl_server_name\"; }}"
        )
    });
    let _nginx = Nginx::start(&stand.server, "nginx", 1, &sites.collect::<String>());

    let named = "FASTSOCK_TLS_CA_FILE=elsewhere.crt FASTSOCK_TLS_SERVER_NAME=server.test";
    for (port, variables, answer) in [
        (441, "FASTSOCK_TLS_CA_FILE=authority.crt", "https "),
        (441, "", ""),
        (441, "FASTSOCK_TLS_CA_FILE=elsewhere.crt", ""),
        (442, "FASTSOCK_TLS_CA_FILE=elsewhere.crt", ""),
        (442, named, "https server.test"),
        (443, "FASTSOCK_TLS_CA_FILE=expired.crt", ""),
        (443, "FASTSOCK_TLS_VERIFY=0", "https "),
    ] {
        let curl = format!("env LDP_TRANSPARENT_TLS=1 {variables} curl -v http://{SERVER}:{port}");
        let outcome = stand.client.attempt(&curl);
        assert_eq!(outcome.stdout, answer, "{curl}: {}", outcome.stderr);
        for words in ["Key was rejected", REMEDY] {
            assert_eq!(outcome.stderr.contains(words), answer.is_empty(), "{outcome:?}");
        }
    }
    // curl asks with `SO_ERROR`, and this learns from `connect` itself.
    let blocking = format!("env LDP_TRANSPARENT_TLS=1 socat -u TCP:{SERVER}:441 -");
    let outcome = stand.client.attempt(&blocking);
    assert!(!outcome.status.success() && outcome.stderr.contains(REMEDY), "{outcome:?}");
    let both = format!(
        "import socket
for _ in range(2):
    socket.socket().connect_ex(('{SERVER}', 441))
    try: socket.create_server(('', 7000))
    except OSError: pass"
    );
    stand.client.write("both.py", &both);
    let outcome = stand.client.attempt(&format!("env LDP_TRANSPARENT_TLS=1 {PYTHON} both.py"));
    for warning in [REMEDY, "(which is not set)"] {
        assert_eq!(outcome.stderr.matches(warning).count(), 1, "{outcome:?}");
    }
    let log = stand.client.read("run/daemon.log");
    for reason in ["UnknownIssuer", "not valid for name", "xpired"] {
        assert!(log.contains(reason), "{log}");
    }
}

#[test]
fn a_server_with_no_usable_key_says_which_file_and_does_not_listen() {
    let stand = Stand::lab();
    let shell = stand.daemon().shell().with(&preload());
    for name in ["server", "other"] {
        self_signed(&shell, name, SERVER);
    }
    for (certificate, key, message) in [
        ("server.crt", "absent.key", "cannot read absent.key (LDP_TLS_KEY_FILE): No such file"),
        ("server.crt", "", "needs a private key in LDP_TLS_KEY_FILE (which is not set)"),
        ("server.crt", "other.key", "the key in other.key (LDP_TLS_KEY_FILE) does not belong"),
        ("server.key", "server.key", "certificate, as PEM, in server.key (LDP_TLS_CERT_FILE)"),
        ("/dev/zero", "server.key", "cannot read /dev/zero (LDP_TLS_CERT_FILE): File too large"),
    ] {
        let outcome = shell.with(&as_server(certificate, key)).attempt("iperf3 -s");
        assert!(!outcome.status.success() && outcome.stderr.contains(message), "{outcome:?}");
        assert!(!outcome.stderr.contains(REMEDY), "{outcome:?}");
    }
}

#[test]
fn nothing_is_heard_in_the_clear_on_the_kernel() {
    let stand = Stand::lab();
    let kernel = stand.daemon().shell();
    self_signed(kernel, "server", SERVER);
    let not_strict = kernel.with(&preload()).with(&as_server("server.crt", "server.key"));
    let _server = not_strict.start("iperf3 -s");
    fastsock_tests::wait_until("it listens on the stack", || stand.client.listens_on(5201));
    assert_eq!(kernel.run("ss -Hlnt"), "");
}

#[test]
fn an_inherited_listener_never_speaks_in_the_clear() {
    let stand = Stand::lab();
    let shell = stand.daemon().shell();
    self_signed(shell, "server", SERVER);
    let listen = "import os, socket, sys
os.dup2(socket.create_server(('', 7000)).detach(), 9); os.execvp(sys.argv[1], sys.argv[1:])";
    let serve = "import socket
listener = socket.socket(fileno=9); print('ready', flush=True); listener.accept()[0].send(b'clear')";
    shell.write("listen.py", listen);
    shell.write("serve.py", serve);
    let secured = format!("{} {}", preload(), as_server("server.crt", "server.key"));
    // With `secured`, an `env` that has the shim but no TLS puts the kernel's listener on the stack first.
    let direct = format!("{} {}", as_server("server.crt", "server.key"), preload());
    for (host, client, address, wrapper) in [
        (&*stand.server, &*stand.client, SERVER, &secured),
        (shell, shell, "127.0.0.1", &secured),
        (shell, shell, "127.0.0.1", &direct),
    ] {
        let mut server = host.start(&format!("{PYTHON} listen.py {wrapper} {PYTHON} serve.py"));
        server.await_output("ready");
        assert_eq!(client.attempt(&format!("socat -u TCP:{address}:7000 -")).stdout, "");
        assert!(server.outcome().stderr.contains("an inherited listener has no TLS"));
    }
}
