//! The kernel's side of a port's tap, set up over rtnetlink(7).

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use ipnet::IpNet;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netdevice};

const RTM_NEWLINK: u16 = 16;
const RTM_NEWADDR: u16 = 20;
const RTM_DELADDR: u16 = 21;
/// `NLM_F_REQUEST | NLM_F_ACK`.
const REQUEST_WITH_ACK: u16 = 0x5;
/// `NLM_F_REPLACE | NLM_F_CREATE`.
const CREATE: u16 = 0x500;
const IFLA_MTU: u16 = 4;
const IFA_ADDRESS: u16 = 1;
const IFA_LOCAL: u16 = 2;
/// Skips duplicate address detection, since the stack has the address already.
const IFA_F_NODAD: u8 = 2;
const MESSAGE_HEADER: usize = 16;

pub(super) struct KernelTap {
    socket: OwnedFd,
    index: u32,
}

impl KernelTap {
    pub(super) fn named(name: &str) -> io::Result<Self> {
        let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
        let socket = rustix::net::socket_with(family, SocketType::RAW, flags, None)?;
        Ok(Self { index: netdevice::name_to_index(&socket, name)?, socket })
    }

    pub(super) fn set_mtu(&self, mtu: u16) -> io::Result<()> {
        let link = [[0; 4], self.index.to_ne_bytes(), [0; 4], [0; 4]].concat();
        self.request(
            RTM_NEWLINK,
            REQUEST_WITH_ACK,
            &link,
            &[(IFLA_MTU, &u32::from(mtu).to_ne_bytes())],
        )
    }

    pub(super) fn add_address(&self, address: IpNet) -> io::Result<()> {
        self.change_address(RTM_NEWADDR, REQUEST_WITH_ACK | CREATE, address)
    }

    pub(super) fn remove_address(&self, address: IpNet) -> io::Result<()> {
        self.change_address(RTM_DELADDR, REQUEST_WITH_ACK, address)
    }

    fn change_address(&self, kind: u16, flags: u16, net: IpNet) -> io::Result<()> {
        let (family, octets) = match net.addr() {
            IpAddr::V4(address) => (AddressFamily::INET, address.octets().to_vec()),
            IpAddr::V6(address) => (AddressFamily::INET6, address.octets().to_vec()),
        };
        let start = [family.as_raw() as u8, net.prefix_len(), IFA_F_NODAD, 0];
        // Without `IFA_ADDRESS`, the kernel removes an IPv4 address whatever its prefix length.
        let attributes = [(IFA_LOCAL, &octets[..]), (IFA_ADDRESS, &octets[..])];
        self.request(kind, flags, &[start, self.index.to_ne_bytes()].concat(), &attributes)
    }

    /// Sends a request, and waits for the kernel's ACK. The lengths of `body` and of each
    /// attribute's value must be multiples of four.
    fn request(
        &self,
        kind: u16,
        flags: u16,
        body: &[u8],
        attributes: &[(u16, &[u8])],
    ) -> io::Result<()> {
        let encode = |(name, value): &(u16, &[u8])| {
            [&(4 + value.len() as u16).to_ne_bytes()[..], &name.to_ne_bytes(), value].concat()
        };
        let attributes: Vec<_> = attributes.iter().flat_map(encode).collect();
        let message = [
            &((MESSAGE_HEADER + body.len() + attributes.len()) as u32).to_ne_bytes()[..],
            &kind.to_ne_bytes(),
            &flags.to_ne_bytes(),
            &[0; 8],
            body,
            &attributes,
        ];
        // The kernel has answered by the time that this returns.
        rustix::net::send(&self.socket, &message.concat(), SendFlags::empty())?;
        let mut answer = [0; MESSAGE_HEADER + 4];
        rustix::net::recv(&self.socket, &mut answer, RecvFlags::DONTWAIT)?;
        let [.., a, b, c, d] = answer;
        match i32::from_ne_bytes([a, b, c, d]) {
            0 => Ok(()),
            negative => Err(io::Error::from_raw_os_error(-negative)),
        }
    }
}
