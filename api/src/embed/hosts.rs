//! Finding a config's host by its name.

use std::io;

use fastsock_runtime::config::StackConfig;

pub(super) fn no_such_host(config: &StackConfig, name: &str) -> io::Error {
    let names: Vec<_> = config.hosts.iter().map(|host| host.name.as_str()).collect();
    let message = format!("there is no host {name:?}: the hosts are {}", names.join(", "));
    io::Error::new(io::ErrorKind::NotFound, message)
}

pub(super) fn host_index(config: &StackConfig, name: &str) -> io::Result<usize> {
    let found = config.hosts.iter().position(|host| host.name == name);
    found.ok_or_else(|| no_such_host(config, name))
}
