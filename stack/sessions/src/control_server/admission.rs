//! Who may attach, and what they are told about their host.

use std::fs::Permissions;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use fastsock_session::Errno;
use fastsock_session::control::{self, AttachReply, Name, Peer, Prefix, Reply};
use fastsock_session::credential::Rights;
use fastsock_session::runtime_dir::RETURN_SOCKET;
use fastsock_session::shared::Owner;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::thread::{CapabilitySet, capabilities};
use zerocopy::FromZeros;

use crate::route_publisher::RoutePublisher;
use crate::service::HostView;

pub(super) struct Admission {
    /// The daemon's network namespace, or 0 if that is unknown.
    namespace: u64,
    /// The sockets for new programs, and for those that reattach with a credential.
    pub listeners: [OwnedFd; 2],
    hosts: Vec<HostView>,
    /// The group that may attach, encoded as in [`Rights::group`].
    group: u64,
}

impl Admission {
    /// Opens both sockets. The kernel decides who may attach, from the socket file's owner, group
    /// and mode.
    pub(super) fn listen(
        path: &Path,
        hosts: Vec<HostView>,
        group: Option<u32>,
    ) -> io::Result<Self> {
        let mode = if group.is_some() { 0o660 } else { 0o600 };
        let reattach_listener = listen(&path.with_file_name(RETURN_SOCKET), None, 0o666)?;
        Ok(Self {
            namespace: fastsock_session::namespace::current().unwrap_or(0),
            listeners: [listen(path, group, mode)?, reattach_listener],
            hosts,
            group: group.map_or(0, |gid| u64::from(gid) + 1),
        })
    }

    /// The rights of a program that attaches to `host`. An empty name means the first host. If the
    /// program shows a `credential` that it wrote itself, only the lineage in it is believed.
    pub(super) fn grant(
        &self,
        peer: &Peer,
        host: &Name,
        credential: Option<OwnedFd>,
    ) -> Result<Rights, Errno> {
        let own = credential.map(|it| Rights::from_credential(&it, peer.uid)).transpose()?;
        let name = &self.hosts[self.find_host(host.text())?].name;
        Ok(Rights {
            lineage: own.map_or_else(|| RandomState::new().hash_one(()), |own| own.lineage),
            group: if is_root_or_daemon_user(peer) { 0 } else { self.group },
            uid: peer.uid,
            first_port: first_port(peer).into(),
            host: Name::new(name.as_bytes()).ok_or(Errno::NODEV)?,
        })
    }

    /// The rights in an earlier daemon's reattach credential. It is refused if its group may no
    /// longer attach.
    pub(super) fn readmit(&self, credential: &OwnedFd) -> Result<Rights, Errno> {
        let rights = Rights::from_credential(credential, rustix::process::geteuid().as_raw())?;
        [0, self.group].contains(&rights.group).then_some(rights).ok_or(Errno::ACCESS)
    }

    pub(super) fn find_host(&self, name: &[u8]) -> Result<usize, Errno> {
        let matches_name = |host: &HostView| name.is_empty() || host.name.as_bytes() == name;
        self.hosts.iter().position(matches_name).ok_or(Errno::NODEV)
    }

    pub(super) fn publisher(&self, host: usize) -> &RoutePublisher {
        &self.hosts[host].route_publisher
    }

    pub(super) fn attach_reply(&self, host: usize, application: u64, owner: Owner) -> AttachReply {
        let (host, mut attach_reply) = (&self.hosts[host], AttachReply::new_zeroed());
        attach_reply.reply = Reply::new(Ok(owner.0));
        attach_reply.application = application;
        attach_reply.namespace = self.namespace;
        attach_reply.port_count = host.route_publisher.ports().len() as u32;
        attach_reply.host = Name::new(host.name.as_bytes()).unwrap_or(attach_reply.host);
        for (place, prefix) in attach_reply.prefixes.iter_mut().zip(prefixes(host)) {
            *place = prefix;
            attach_reply.prefix_count += 1;
        }
        attach_reply
    }
}

fn listen(path: &Path, group: Option<u32>, mode: u32) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let listener =
        rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
    let _ = std::fs::remove_file(path);
    control::with_address(path, |address| rustix::net::bind(&listener, address))?;
    std::os::unix::fs::chown(path, None, group)?;
    std::fs::set_permissions(path, Permissions::from_mode(mode))?;
    rustix::net::listen(&listener, i32::MAX)?;
    Ok(listener)
}

fn prefixes(host: &HostView) -> Vec<Prefix> {
    let mut prefixes = Vec::new();
    for (number, port) in host.route_publisher.ports().iter().enumerate() {
        let mut port_name = [0; 16];
        port_name[..15].iter_mut().zip(port.name.bytes()).for_each(|(place, byte)| *place = byte);
        prefixes.extend(port.addresses.iter().map(|subnet| Prefix {
            address: match subnet.addr() {
                IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
                IpAddr::V6(v6) => v6.octets(),
            },
            length: subnet.prefix_len().into(),
            port: number as u16,
            mtu: port.mtu,
            mac: port.mac,
            port_name,
        }));
    }
    prefixes
}

/// The peer's program name, for display only. A program names itself, so anything unprintable is
/// replaced.
pub(super) fn program_name(peer: &Peer) -> String {
    let name =
        peer.pid.and_then(|pid| std::fs::read(format!("/proc/{}/comm", pid.as_raw_nonzero())).ok());
    let name = String::from_utf8_lossy(name.as_deref().unwrap_or(b"?")).into_owned();
    name.trim_end().replace(char::is_control, "?")
}

/// The lowest port that the peer may bind, by Linux's rule. The daemon's own user may bind any,
/// since the stack is theirs.
fn first_port(peer: &Peer) -> u16 {
    if is_root_or_daemon_user(peer) || may_bind_services(peer) {
        return 0;
    }
    let setting = std::fs::read_to_string("/proc/sys/net/ipv4/ip_unprivileged_port_start");
    setting.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(1024)
}

fn is_root_or_daemon_user(peer: &Peer) -> bool {
    [0, rustix::process::geteuid().as_raw()].contains(&peer.uid)
}

/// Whether the peer has `CAP_NET_BIND_SERVICE`. Anyone has every capability in a user namespace of
/// their own, so it counts only in the daemon's.
fn may_bind_services(peer: &Peer) -> bool {
    let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/user")).ok();
    let theirs = peer.pid.and_then(|pid| namespace(&pid.as_raw_nonzero().to_string()));
    theirs.is_some_and(|theirs| Some(theirs) == namespace("self"))
        && capabilities(peer.pid)
            .is_ok_and(|sets| sets.effective.contains(CapabilitySet::NET_BIND_SERVICE))
}
