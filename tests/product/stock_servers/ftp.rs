//! vsftpd, which gives each client a process in new namespaces, and passes sockets between processes.

use super::{Machine, url_hosts};
use crate::{MIB, random_file};

in_both_modes!(
    #[ignore = "in `make test-servers`"]
    vsftpd
);
fn vsftpd(machine: &Machine) {
    machine.add_user();
    machine.set_up("mkdir -p /run/vsftpd/empty");
    random_file(&machine.server, "home/file", 4 * MIB);
    let _vsftpd = machine.server.serve("vsftpd /etc/vsftpd.conf", 21);

    for host in url_hosts() {
        for passive_or_active in ["--ftp-pasv", "--ftp-port -"] {
            let curl = format!("curl -sS -u {} {passive_or_active}", Machine::LOGIN);
            assert_eq!(machine.client.run(&format!("{curl} -l ftp://{host}/")).trim(), "file");
            machine.client.run(&format!("{curl} -o copy ftp://{host}/file"));
            machine.client.run("cmp copy home/file");
        }
    }
    machine.assert_served(16 * MIB);
}
