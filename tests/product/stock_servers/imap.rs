//! Dovecot, whose master passes listeners to login processes, which pass connections on.

use super::{Machine, url_hosts};
use crate::MIB;

in_both_modes!(
    #[ignore = "in `make test-servers`"]
    dovecot
);
fn dovecot(machine: &Machine) {
    machine.add_user();
    // Without TLS it takes no password from another host, and only then is the connection passed.
    machine.set_up(
        "echo 'disable_plaintext_auth = no' >/etc/dovecot/local.conf
         echo \"log_path = /dev/stderr\" >>/etc/dovecot/local.conf",
    );
    let line = format!("{}\r\n", "x".repeat(62));
    let body = line.repeat(MIB as usize / line.len());
    machine.client.write("message", format!("Subject: test\r\n\r\n{body}"));
    let _dovecot = machine.server.serve("dovecot -F", 143);
    machine.await_sockets(&["tcp 0.0.0.0:993", "tcp [::]:143", "tcp [::]:993"]);

    let mut uid = 0;
    for host in url_hosts() {
        for (scheme, starttls) in [("imap", ""), ("imap", "--ssl-reqd"), ("imaps", "")] {
            let curl = format!("curl -sS --insecure -u {} {starttls}", Machine::LOGIN);
            let inbox = format!("{scheme}://{host}/INBOX");
            machine.client.run(&format!("{curl} -T message '{inbox}'"));
            uid += 1;
            assert!(machine.client.run(&format!("{curl} '{inbox};UID={uid}'")).ends_with(&body));
        }
    }
    machine.assert_served(12 * MIB);
}
