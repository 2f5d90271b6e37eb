//! A broker's listener and its DNS socket, which share one port.
//!
//! A socket is judged by the cgroup that it was made in. So the broker makes them, inside its own, and
//! gives the controller copies: with one of the controller's, it could reach anything.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{setsockopt, sockopt as options};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

/// The kernel may lower it to `net.core.somaxconn`.
const BACKLOG: i32 = 4096;
/// How many of the kernel's choices are tried, since UDP may have the port taken.
const TRIES: usize = 64;
/// For bursts of queries, and for those that wait while a broker is restarted.
const DNS_BUFFER_BYTES: usize = 4 << 20;

pub struct Sockets {
    pub tcp: TcpListener,
    pub udp: UdpSocket,
    pub port: u16,
    pub has_ipv6: bool,
}

impl Sockets {
    /// On every address, or with `is_local` on those of the loopback interface. The kernel's hook keeps
    /// out all but the profile's workloads.
    pub fn bind(ports: Option<RangeInclusive<u16>>, is_local: bool) -> Result<Self> {
        for port in ports.clone().map_or(vec![0; TRIES], Vec::from_iter) {
            let bound = open(SocketType::STREAM, port, is_local).and_then(|tcp| {
                let port = TcpListener::from(tcp.try_clone()?).local_addr()?.port();
                let udp = open(SocketType::DGRAM, port, is_local)?;
                rustix::net::listen(&tcp, BACKLOG)?;
                Ok([tcp, udp])
            });
            match bound {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                bound => return Self::check(bound.context("cannot listen")?.into()),
            }
        }
        match ports {
            Some(_) => {
                bail!("every port of `ports` is taken\nhelp: widen that range in `[broker]`")
            }
            None => bail!("no port is free"),
        }
    }

    /// Takes descriptors from a broker, which may have been taken over. The kernel will send a
    /// workload's packets to their port, so it must be theirs on every address.
    pub fn check(descriptors: Vec<OwnedFd>) -> Result<Self> {
        let [tcp, udp] = <[OwnedFd; 2]>::try_from(descriptors).ok().context("it has no sockets")?;
        let are_right =
            sockopt::socket_acceptconn(&tcp)? && sockopt::socket_type(&udp)? == SocketType::DGRAM;
        let (tcp, udp) = (TcpListener::from(tcp), UdpSocket::from(udp));
        let address = tcp.local_addr()?;
        ensure!(
            are_right && address.ip().is_unspecified() && udp.local_addr()? == address,
            "its sockets are not a broker's"
        );
        Ok(Self { tcp, udp, port: address.port(), has_ipv6: address.is_ipv6() })
    }

    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.tcp.as_fd(), self.udp.as_fd()]
    }

    /// The cookie of their network namespace.
    pub fn namespace(&self) -> io::Result<u64> {
        linux::sockets::namespace_cookie(self.tcp.as_fd())
    }
}

fn open(kind: SocketType, port: u16, is_local: bool) -> io::Result<OwnedFd> {
    let make = |family| {
        rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
    };
    let (socket, address) = match make(AddressFamily::INET6) {
        Err(Errno::AFNOSUPPORT) => {
            (make(AddressFamily::INET)?, SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)))
        }
        socket => (socket?, (Ipv6Addr::UNSPECIFIED, port).into()),
    };
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    if is_local {
        setsockopt(&socket, options::BindToDevice, &"lo".into())?;
    }
    match (kind, address) {
        // So that the connections of an earlier broker do not hold a port of `ports`.
        (SocketType::STREAM, _) => sockopt::set_socket_reuseaddr(&socket, port != 0)?,
        (_, SocketAddr::V4(_)) => setsockopt(&socket, options::Ipv4PacketInfo, &true)?,
        (_, SocketAddr::V6(_)) => setsockopt(&socket, options::Ipv6RecvPacketInfo, &true)?,
    }
    if kind == SocketType::DGRAM {
        // Without `CAP_NET_ADMIN` it keeps the usual size.
        let _ = sockopt::set_socket_recv_buffer_size_force(&socket, DNS_BUFFER_BYTES);
    }
    rustix::net::bind(&socket, &address)?;
    Ok(socket)
}
