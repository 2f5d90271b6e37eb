//! The client side: messages for a probe to send, and the C library's configuration.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use hickory_proto::op::{Message, MessageType, OpCode, Query};
use hickory_proto::rr::RecordType;
use nix::mount::{MsFlags, mount};

use super::zone;
use crate::wire::{Handle, Request};
use crate::{Errno, Lab, Probe, Protocol, files};

/// A query without EDNS. The name's labels may hold any bytes.
pub fn query(id: u16, name: &str, query_type: RecordType) -> Vec<u8> {
    let mut message = Message::new(id, MessageType::Query, OpCode::Query);
    message.metadata.recursion_desired = true;
    message.add_query(Query::query(zone::name(name), query_type));
    message.to_vec().expect("encode a query")
}

/// A message as TCP carries it.
pub fn framed(message: &[u8]) -> Vec<u8> {
    let length = u16::try_from(message.len()).expect("a message of a legal length");
    [&length.to_be_bytes(), message].concat()
}

/// The addresses in an answer's A and AAAA records.
pub fn addresses(answer: &[u8]) -> Vec<IpAddr> {
    let answer = Message::from_vec(answer).expect("a well-formed answer");
    answer.answers.iter().filter_map(|record| record.data.ip_addr()).collect()
}

impl Probe {
    /// Sends one query from a new, connected socket, and returns the answer.
    pub fn look_up(
        &mut self,
        protocol: Protocol,
        server: SocketAddr,
        query: &[u8],
    ) -> Result<Vec<u8>, Errno> {
        let socket = self.socket(protocol, server);
        let answer = self.connect(socket, server).and_then(|()| {
            if protocol == Protocol::Udp {
                self.send_bytes(socket, None, query)?;
                return self.receive_bytes(socket);
            }
            self.send_bytes(socket, None, &framed(query))?;
            let mut bytes = Vec::new();
            while bytes.get(2..).is_none_or(|message| framed(message) != bytes) {
                bytes.extend(self.receive_bytes(socket)?);
            }
            Ok(bytes.split_off(2))
        });
        self.close(socket);
        answer
    }

    pub fn send_bytes(
        &mut self,
        socket: Handle,
        to: Option<SocketAddr>,
        bytes: &[u8],
    ) -> Result<(), Errno> {
        self.ask(Request::SendBytes(socket, to, bytes.into()))
    }

    /// The next data. The end of a stream is an error.
    pub fn receive_bytes(&mut self, socket: Handle) -> Result<Vec<u8>, Errno> {
        let bytes: Vec<u8> = self.ask(Request::ReceiveBytes(socket))?;
        if bytes.is_empty() { Err(Errno::ENODATA) } else { Ok(bytes) }
    }

    /// See [`Request::Resolve`].
    pub fn resolve(
        &mut self,
        server: SocketAddr,
        names: &[String],
        port: Option<u16>,
    ) -> BTreeMap<i32, u32> {
        self.ask(Request::Resolve { server, names: names.into(), port }).expect("an answer to each")
    }
}

impl Lab {
    /// Makes the C library ask only this server, in the lab's mounts alone. `settings` are further
    /// lines of `resolv.conf`.
    pub fn use_resolver(&self, server: IpAddr, settings: &str) {
        // A retry would be one query more than a test expects, so it waits as long as it can.
        let resolver = format!("nameserver {server}\nsearch .\noptions timeout:30\n{settings}\n");
        self.cover("resolv.conf", &resolver);
        self.cover("nsswitch.conf", "passwd: files\ngroup: files\nhosts: dns\n");
    }

    /// Replaces a file of `/etc`, in the lab's mounts alone.
    pub fn cover(&self, name: &str, contents: &str) {
        let (file, place) =
            (self.write(&self.unique(name), contents), Path::new("/etc").join(name));
        // A link into `/run` dangles here, where `/run` is the lab's own.
        if let Ok(target) = fs::read_link(&place)
            && let Some(target) =
                ["/run", "../run"].iter().find_map(|run| target.strip_prefix(run).ok())
        {
            let target = Path::new("/run").join(target);
            files::make_directory(target.parent().expect("a file name"));
            File::options().append(true).create(true).open(target).expect("make a link's target");
        }
        mount(Some(&file), &place, None::<&str>, MsFlags::MS_BIND, None::<&str>)
            .unwrap_or_else(|error| panic!("cover {}: {error}", place.display()));
    }
}
