//! Serves DNS over UDP. Each answer leaves from the address that its query came to.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use enforcer_common::{Destination, UDP};
use futures_util::FutureExt;
use nix::libc::{in_pktinfo, in6_pktinfo};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg,
};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::watch;

use super::{Profile, dns};

/// Far more than a question takes.
const MAX_QUERY_BYTES: usize = 1500;

/// Where a datagram came from, and which of this host's addresses it came to.
struct Path {
    source: SocketAddr,
    destination: Option<ControlMessageOwned>,
}

/// Returns once `draining` says so. The answers that are under way keep the broker from ending.
pub async fn serve(
    profile: Arc<Profile>,
    socket: Arc<UdpSocket>,
    mut draining: watch::Receiver<bool>,
) {
    let mut buffer = [0; MAX_QUERY_BYTES];
    loop {
        let received = tokio::select! {
            biased;
            _ = draining.wait_for(|is_draining| *is_draining) => return,
            received = socket.async_io(Interest::READABLE, || receive(&socket, &mut buffer)) => received,
        };
        // A stranger's datagram does not get this far, and the kernel has recorded it.
        let Ok((length, path)) = received else { continue };
        let start = buffer[..length].first_chunk().map_or(0, |start| u32::from_ne_bytes(*start));
        let key = Destination::of(path.source, UDP).of_datagram(start);
        let Ok(caller) = profile.caller(&key) else { continue };
        let (profile, socket, query) =
            (Arc::clone(&profile), Arc::clone(&socket), buffer[..length].to_vec());
        let unfinished = draining.clone();
        let mut work = Box::pin(async move {
            let _unfinished = unfinished;
            if let Some(answer) = dns::answer(&profile, &caller, &query, false).await {
                // The client asks again if this is lost.
                let _ = socket.async_io(Interest::WRITABLE, || send(&socket, &answer, &path)).await;
            }
        });
        // Most answers wait for nothing, and so need no task.
        if work.as_mut().now_or_never().is_none() {
            tokio::spawn(work);
        }
    }
}

fn receive(socket: &UdpSocket, buffer: &mut [u8]) -> io::Result<(usize, Path)> {
    let (mut parts, mut control) = ([IoSliceMut::new(buffer)], nix::cmsg_space!(in6_pktinfo));
    let message = recvmsg::<SockaddrStorage>(
        socket.as_raw_fd(),
        &mut parts,
        Some(&mut control),
        MsgFlags::empty(),
    )?;
    let address = message.address.ok_or(io::ErrorKind::InvalidData)?;
    let v4 = address.as_sockaddr_in().map(|v4| SocketAddr::from(*v4));
    let source = v4.or_else(|| address.as_sockaddr_in6().map(|v6| SocketAddr::from(*v6)));
    let source = source.ok_or(io::ErrorKind::InvalidData)?;
    Ok((message.bytes, Path { source, destination: message.cmsgs()?.next() }))
}

fn send(socket: &UdpSocket, answer: &[u8], path: &Path) -> io::Result<usize> {
    let (v4, v6);
    let from = match path.destination {
        Some(ControlMessageOwned::Ipv4PacketInfo(to)) => {
            v4 = in_pktinfo { ipi_ifindex: 0, ..to };
            Some(ControlMessage::Ipv4PacketInfo(&v4))
        }
        Some(ControlMessageOwned::Ipv6PacketInfo(to)) => {
            v6 = in6_pktinfo { ipi6_ifindex: 0, ..to };
            Some(ControlMessage::Ipv6PacketInfo(&v6))
        }
        _ => None,
    };
    let (parts, to) = ([IoSlice::new(answer)], SockaddrStorage::from(path.source));
    Ok(sendmsg(socket.as_raw_fd(), &parts, from.as_slice(), MsgFlags::empty(), Some(&to))?)
}
