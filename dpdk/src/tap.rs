//! A kernel tap interface, used directly. DPDK's own driver takes one of its 32 ports for each tap,
//! and has no jumbo frames.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::thread::CapabilitySet;

use crate::permissions::{has_capability, may_open};
use crate::{Error, Mbuf};

const TUN: &str = "/dev/net/tun";

/// The interface lasts until this is dropped, unless it was made beforehand. No call blocks, and
/// any thread may make one.
#[derive(Debug)]
pub struct Tap(File);

impl Tap {
    /// What keeps this process from making a tap. `user` is what needs one, for the messages.
    pub fn obstacles(user: &str) -> Vec<Error> {
        let mut found = Vec::new();
        if !has_capability(CapabilitySet::NET_ADMIN) {
            found.push(Error::new(format!("{user} needs CAP_NET_ADMIN"), "use `sudo fastsock`"));
        }
        if !may_open(TUN) {
            let cause = format!("{user} needs {TUN}, which this process cannot open");
            found.push(Error::new(cause, format!("run `sudo modprobe tun; sudo chmod 666 {TUN}`")));
        }
        found
    }

    /// Makes the interface, gives it `mac`, and sets it up.
    pub fn open(name: &str, mac: [u8; 6]) -> Result<Self, Error> {
        Self::create(name, mac).map_err(|error| {
            Self::obstacles(&format!("the tap {name}")).into_iter().next().unwrap_or_else(|| {
                let cause = format!("cannot make the tap {name} ({error})");
                Error::new(cause, "give `tap` a name that `ip link` does not list")
            })
        })
    }

    fn create(name: &str, mac: [u8; 6]) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(TUN)?;
        let with_flags = |flags: i32| {
            let mut request = request_for(name);
            request.ifr_ifru.ifru_flags = flags as i16;
            request
        };
        // An interface that was made beforehand must be opened as the kind that it is.
        let plain = libc::IFF_TAP | libc::IFF_NO_PI;
        ioctl(&file, libc::TUNSETIFF, with_flags(plain)).or_else(|error| {
            let is_other_kind = error.raw_os_error() == Some(libc::EINVAL);
            let multi_queue = with_flags(plain | libc::IFF_MULTI_QUEUE);
            if is_other_kind { ioctl(&file, libc::TUNSETIFF, multi_queue) } else { Err(error) }
        })?;

        let mut address = libc::sockaddr { sa_family: libc::ARPHRD_ETHER, sa_data: [0; 14] };
        address.sa_data.iter_mut().zip(mac).for_each(|(place, byte)| *place = byte as _);
        let mut with_mac = request_for(name);
        with_mac.ifr_ifru.ifru_hwaddr = address;
        ioctl(&file, libc::SIOCSIFHWADDR as _, with_mac)?;

        let (family, kind) = (AddressFamily::UNIX, SocketType::DGRAM);
        let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
        ioctl(socket, libc::SIOCSIFFLAGS as _, with_flags(libc::IFF_UP | libc::IFF_MULTICAST))?;
        Ok(Self(file))
    }

    /// Reads the next frame that the kernel has sent, and returns its length.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.0).read(buffer)
    }

    /// Passes a frame to the kernel. This fails while the interface is down.
    pub fn send(&self, frame: &Mbuf) -> io::Result<()> {
        let parts: Vec<_> =
            [frame.head()].into_iter().chain(frame.tail()).map(IoSlice::new).collect();
        (&self.0).write_vectored(&parts).map(drop)
    }
}

impl AsFd for Tap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn request_for(name: &str) -> libc::ifreq {
    // SAFETY: the request is plain integers and a raw pointer, for which zero is a value.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    let places = &mut request.ifr_name[..libc::IFNAMSIZ - 1];
    places.iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte as _);
    request
}

fn ioctl(fd: impl AsFd, command: libc::Ioctl, mut request: libc::ifreq) -> io::Result<()> {
    // SAFETY: each command in this file takes an `ifreq`, and follows no pointer in it.
    match unsafe { libc::ioctl(fd.as_fd().as_raw_fd(), command, &raw mut request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
