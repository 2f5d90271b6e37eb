//! Reads what the programs know of each socket, for the revoker and for `verify`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use aya_obj::generated::bpf_attach_type::{BPF_CGROUP_INET4_CONNECT, BPF_CGROUP_INET6_CONNECT};
use enforcer_common::Destination;
use enforcer_common::broker::BrokerAddress;
use enforcer_common::state::SocketState;
use linux::cgroup::Cgroup;

use crate::map::{Map, MapSource, Pins};
use crate::state_dir::StateDir;
use crate::{programs, sys};

pub struct SocketStates {
    storage: Map<RawFd, SocketState>,
    recent: Map<u64, Destination>,
    brokers: Map<u32, BrokerAddress>,
    /// The ids of this build's programs.
    programs: Vec<u32>,
}

impl SocketStates {
    pub fn open(dir: &StateDir) -> io::Result<Self> {
        let maps = dir.maps();
        Ok(Self {
            storage: Pins(&maps).open("SOCKETS")?,
            recent: Pins(&maps).open("RECENT")?,
            brokers: Pins(&maps).open("BROKERS")?,
            programs: programs::open(dir)?.iter().flatten().map(|program| program.id).collect(),
        })
    }

    /// The socket storage map, for sock_diag to read.
    pub fn storage(&self) -> BorrowedFd<'_> {
        self.storage.as_fd()
    }

    /// The state of a socket that this process holds.
    pub fn of(&self, socket: BorrowedFd<'_>) -> io::Result<Option<SocketState>> {
        self.storage.get(&socket.as_raw_fd())
    }

    /// The broker that a socket with no state asked for.
    pub fn recent(&self, cookie: u64) -> io::Result<Option<Destination>> {
        self.recent.get(&cookie)
    }

    /// Where a profile's own broker listens, or last did.
    pub fn own_broker(&self, profile: u32) -> io::Result<Option<BrokerAddress>> {
        self.brokers.get(&profile)
    }

    /// Whether it is certain that no other tool's program sees a `connect` in this cgroup.
    pub fn is_only_connect_hook(&self, cgroup: &Cgroup) -> bool {
        [BPF_CGROUP_INET4_CONNECT, BPF_CGROUP_INET6_CONNECT].into_iter().all(|hook| {
            let running =
                cgroup.open().and_then(|opened| sys::effective_programs(opened.as_fd(), hook));
            running.is_ok_and(|ids| ids.iter().all(|id| self.programs.contains(id)))
        })
    }
}
