//! What it takes to follow the programs' reasoning from user space: the policy in force, their
//! notes on sockets, and their answers to `verify`. Nothing here changes a verdict.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use enforcer_common::flow::InForce;
use enforcer_common::state::{ProofAnswer, SocketState};
use enforcer_common::table::{Block, BlockKey, EndpointKey, Grant, GrantKey, TableId};
use enforcer_common::{Address, Decision, Destination, Facts, Reason, Tables, Verdict};

use super::map::{Map, is_full};
use super::maps::{Maps, Prefixed};
use super::{Store, sys};
use linux::cgroup::Cgroup;

/// Where the programs keep what they know of each socket.
pub struct SocketStates {
    storage: Map<RawFd, SocketState>,
    descriptor: OwnedFd,
    recent: Map<u64, Destination>,
    /// The ids of this build's programs.
    programs: Vec<u32>,
}

/// A cgroup whose attempts on an unspecified address are answered here, and not recorded.
pub struct ProbeRegistration<'a> {
    maps: &'a Maps,
    cgroup: u64,
    _in_use: File,
}

impl Store {
    /// `None` if the cgroup is not an anchor, or is one no longer.
    pub fn in_force(&self, anchor: u64) -> io::Result<Option<InForce>> {
        // In the programs' order, so that the side which the generation picks has been written.
        let generation = self.maps.generation()?;
        let stored = self.maps.anchors.get(&anchor)?.filter(|it| it.cgroup == anchor);
        Ok(stored.map(|anchor| InForce::new(generation, &anchor)))
    }

    /// The kernel's verdict function, run over the pinned table.
    pub fn judge(&self, table: TableId, asked: &Destination, facts: Facts) -> io::Result<Decision> {
        let pinned = Pinned { maps: &self.maps, table, error: Cell::new(None) };
        let decision = enforcer_common::judge(&pinned, asked, facts);
        pinned.error.take().map_or(Ok(decision), Err)
    }

    pub fn socket_states(&self) -> io::Result<SocketStates> {
        let descriptor = sys::get(&self.map_path("SOCKETS"))?;
        Ok(SocketStates {
            storage: Map::new(descriptor.try_clone()?)?,
            descriptor,
            recent: Map::open(&self.map_path("RECENT"))?,
            programs: self.programs()?.iter().flatten().map(|it| it.id).collect(),
        })
    }

    /// Registers a cgroup, for one anchor above it to answer, until the result is dropped.
    pub fn witness(&self, anchor: u64, cgroup: u64) -> io::Result<ProbeRegistration<'_>> {
        // Each live prover shares this lock, so whoever has it alone sees only what the dead left.
        let in_use = File::open(self.dir.layout().join("maps"))?;
        if in_use.try_lock().is_ok() {
            self.maps.proofs.remove_where(|_| true)?;
        }
        in_use.lock_shared()?;
        match self.maps.proofs.set(&cgroup, &ProofAnswer { anchor, verdict: 0 }) {
            Err(error) if is_full(&error) => Err(io::Error::other("too many proofs are under way")),
            result => result,
        }?;
        Ok(ProbeRegistration { maps: &self.maps, cgroup, _in_use: in_use })
    }
}

impl SocketStates {
    /// The socket storage map, for sock_diag to read.
    pub fn storage(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }

    /// What the programs remember of a socket that we hold.
    pub fn of(&self, socket: BorrowedFd<'_>) -> io::Result<Option<SocketState>> {
        self.storage.get(&socket.as_raw_fd())
    }

    /// Whether it is certain that no other tool's program sees a `connect` in this cgroup.
    pub fn is_only_connect_hook(&self, cgroup: &Cgroup) -> bool {
        const CONNECT_HOOKS: [u32; 2] = [10, 11];
        CONNECT_HOOKS.into_iter().all(|hook| {
            let running = cgroup.open().and_then(|it| sys::effective_programs(it.as_fd(), hook));
            running.is_ok_and(|ids| ids.iter().all(|id| self.programs.contains(id)))
        })
    }

    /// The broker that a socket with no storage asked for.
    pub fn recent(&self, cookie: u64) -> io::Result<Option<Destination>> {
        self.recent.get(&cookie)
    }
}

impl ProbeRegistration<'_> {
    /// What the anchor decided, if it saw an attempt.
    pub fn verdict(&self) -> io::Result<Option<Verdict>> {
        let answer = self.maps.proofs.get(&self.cgroup)?;
        Ok(answer.and_then(|it| (it.verdict as u8).checked_sub(1)).map(Verdict))
    }
}

impl Drop for ProbeRegistration<'_> {
    fn drop(&mut self) {
        // The next prover removes what stays.
        let _ = self.maps.proofs.remove(&self.cgroup);
    }
}

/// One table in the maps. A failed look-up is kept, since it would otherwise pass for a denial.
struct Pinned<'a> {
    maps: &'a Maps,
    table: TableId,
    error: Cell<Option<io::Error>>,
}

impl Pinned<'_> {
    fn found<V>(&self, result: io::Result<Option<V>>) -> Option<V> {
        result.map_err(|error| self.error.set(Some(error))).ok()?
    }
}

impl Tables for Pinned<'_> {
    fn endpoint(&self, destination: &Destination) -> Option<Reason> {
        self.found(self.maps.endpoints.get(&EndpointKey::new(self.table, *destination)))
    }

    fn block(&self, address: &Address) -> Option<Block> {
        let data = BlockKey::new(self.table, *address);
        self.found(self.maps.blocks.get(&Prefixed { bits: BlockKey::FIXED_BITS + 128, data }))
    }

    fn grant(&self, grants: u32, protocol: u8, port: u16) -> Option<Grant> {
        let data = GrantKey::new(self.table, grants, protocol, port);
        self.found(self.maps.grants.get(&Prefixed { bits: GrantKey::FIXED_BITS + 16, data }))
    }

    fn is_host(&self, address: &Address) -> bool {
        self.found(self.maps.host.get(&Prefixed { bits: 128, data: *address })).is_some()
    }
}
