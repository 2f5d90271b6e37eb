//! The messages of `linux/inet_diag.h`, as bytes.
//!
//! netlink-packet-sock-diag has neither the request attribute for socket storage nor
//! `SOCK_DESTROY`, which are most of what is needed here.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd};

use bytemuck::{Pod, Zeroable, bytes_of};

use super::Socket;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SOCK_DESTROY: u16 = 21;
const INET_DIAG_REQ_SK_BPF_STORAGES: u16 = 2;
const INET_DIAG_REQ_PROTOCOL: u16 = 3;
const SK_DIAG_BPF_STORAGE_REQ_MAP_FD: u16 = 1;
const INET_DIAG_SK_BPF_STORAGES: u16 = 20;
const INET_DIAG_CGROUP_ID: u16 = 21;
const SK_DIAG_BPF_STORAGE: u16 = 1;
const SK_DIAG_BPF_STORAGE_MAP_VALUE: u16 = 3;

/// `nlmsghdr`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence_and_port: [u32; 2],
}

/// `inet_diag_sockid`. Ports and addresses are in network byte order.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Identity {
    ports: [u16; 2],
    addresses: [[u8; 16]; 2],
    interface: u32,
    cookie: [u32; 2],
}

/// `inet_diag_req_v2`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Request {
    family: u8,
    protocol: u8,
    extensions: [u8; 2],
    states: u32,
    identity: Identity,
}

/// `inet_diag_msg`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Description {
    family: u8,
    state: u8,
    timer: [u8; 2],
    identity: Identity,
    queues_and_owner: [u32; 4],
    inode: u32,
}

pub enum Reply<'a> {
    Socket(&'a [u8]),
    /// Zero, or a negated error number.
    End(i32),
}

pub fn dump(family: u8, protocol: u32, states: u32, storage: Option<BorrowedFd<'_>>) -> Vec<u8> {
    let request = Request { family, protocol: protocol as u8, states, ..Request::zeroed() };
    let mut body = bytes_of(&request).to_vec();
    body.extend(attribute(INET_DIAG_REQ_PROTOCOL, bytes_of(&protocol)));
    if let Some(map) = storage {
        let map = attribute(SK_DIAG_BPF_STORAGE_REQ_MAP_FD, bytes_of(&map.as_raw_fd()));
        body.extend(attribute(INET_DIAG_REQ_SK_BPF_STORAGES | libc::NLA_F_NESTED as u16, &map));
    }
    message(SOCK_DIAG_BY_FAMILY, libc::NLM_F_DUMP, &body)
}

pub fn destroy(&Socket { family, protocol, identity, .. }: &Socket) -> Vec<u8> {
    let request = Request { family, protocol, identity, ..Request::zeroed() };
    message(SOCK_DESTROY, libc::NLM_F_ACK, bytes_of(&request))
}

fn message(kind: u16, flags: i32, body: &[u8]) -> Vec<u8> {
    let length = (size_of::<Header>() + body.len()) as u32;
    let flags = (libc::NLM_F_REQUEST | flags) as u16;
    [bytes_of(&Header { length, kind, flags, ..Header::zeroed() }), body].concat()
}

/// The value is a whole number of words, so it needs no padding.
fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    [bytes_of(&[4 + value.len() as u16, kind]), value].concat()
}

pub fn replies(mut datagram: &[u8]) -> io::Result<Vec<Reply<'_>>> {
    let mut replies = Vec::new();
    while !datagram.is_empty() {
        let header: Header = read(datagram)?;
        let length = header.length as usize;
        let body = datagram.get(size_of::<Header>()..length).ok_or_else(malformed)?;
        replies.push(match header.kind.into() {
            libc::NLMSG_DONE | libc::NLMSG_ERROR => Reply::End(read(body)?),
            _ => Reply::Socket(body),
        });
        datagram = datagram.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(replies)
}

pub fn socket(protocol: u8, body: &[u8]) -> io::Result<Socket> {
    let Description { family, state, identity, inode, .. } = read(body)?;
    let attributes = &body[size_of::<Description>()..];
    let [local, peer] = [0, 1].map(|end| {
        let address = match identity.addresses[end] {
            [a, b, c, d, ..] if i32::from(family) == libc::AF_INET => IpAddr::from([a, b, c, d]),
            wide => IpAddr::from(wide).to_canonical(),
        };
        SocketAddr::new(address, u16::from_be(identity.ports[end]))
    });
    let storage = [INET_DIAG_SK_BPF_STORAGES, SK_DIAG_BPF_STORAGE, SK_DIAG_BPF_STORAGE_MAP_VALUE]
        .into_iter()
        .try_fold(attributes, find);
    Ok(Socket {
        protocol,
        local,
        peer,
        cookie: u64::from(identity.cookie[0]) | u64::from(identity.cookie[1]) << 32,
        inode: inode.into(),
        cgroup: find(attributes, INET_DIAG_CGROUP_ID).map(read).transpose()?,
        storage: storage.map(read).transpose()?,
        state,
        family,
        identity,
    })
}

fn find(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let [length, kind]: [u16; 2] = read(attributes).ok()?;
        let value = attributes.get(4..length.into())?;
        if kind & libc::NLA_TYPE_MASK as u16 == wanted {
            return Some(value);
        }
        attributes = attributes.get(usize::from(length).next_multiple_of(4)..)?;
    }
}

fn read<T: Pod>(bytes: &[u8]) -> io::Result<T> {
    bytes.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned).ok_or_else(malformed)
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "sock_diag sent a short message")
}
