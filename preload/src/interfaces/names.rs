//! The names that programs see for ports.
//!
//! A name must mean one interface, and a program that configures the kernel's `eth0` must reach the
//! kernel. So the kernel keeps its names, and a port that shares one is called `fs-NAME`. The program
//! asks the kernel itself, because the daemon may be in another network namespace.

use fastsock_session::Errno;
use fastsock_session::network::Port;
use rustix::net::{AddressFamily, SocketFlags, SocketType, netdevice};

/// `ports` have their configured names.
pub(super) fn visible_names(ports: &[Port]) -> Result<Vec<[u8; 16]>, Errno> {
    let probe = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    let kernel_has = |name: &str| netdevice::name_to_index(&probe, name).is_ok();
    let is_free =
        |name: &String| !kernel_has(name) && ports.iter().all(|it| it.name() != name.as_bytes());
    let visible_name = |port: &Port| {
        let configured = String::from_utf8_lossy(port.name());
        let others = || [format!("fs-{configured}"), format!("fs-{}", port.index())].into_iter();
        let other = || others().filter(is_free).find_map(|name| Port::padded_name(&name));
        kernel_has(&configured).then(other).flatten().unwrap_or(port.name)
    };
    Ok(ports.iter().map(visible_name).collect())
}
