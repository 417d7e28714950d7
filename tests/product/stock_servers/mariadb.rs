//! MariaDB, with a new database.

use super::{ADDRESSES, Machine};
use crate::MIB;

in_both_modes!(
    #[ignore = "in `make test-servers`"]
    mariadb
);
fn mariadb(machine: &Machine) {
    machine.set_up(
        "sed -i '/^bind-address/d' /etc/mysql/mariadb.conf.d/50-server.cnf
         install -d -o mysql /run/mysqld
         mount -t tmpfs data /var/lib/mysql
         mariadb-install-db --user=mysql --skip-test-db",
    );
    let mut server = machine.server.start("mariadbd --user=mysql 2>&1");
    server.await_output("ready for connections");
    machine.set_up(
        "mariadb -e \"CREATE DATABASE shop; CREATE TABLE shop.items (body LONGTEXT);
                      GRANT ALL ON shop.* TO buyer IDENTIFIED BY 'secret'\"",
    );

    let body = "0123456789abcdef".repeat(2 * MIB as usize / 16);
    let statements =
        format!("DELETE FROM items; INSERT items VALUE ('{body}'); SELECT * FROM items");
    machine.client.write("statements", statements);
    for address in ADDRESSES {
        let line = format!("mariadb -h {address} -u buyer -psecret -N shop <statements");
        assert!(machine.client.run(&line).trim() == body);
    }
    machine.assert_served(8 * MIB);

    machine.set_up("mariadb-admin shutdown");
    server.finish();
}
