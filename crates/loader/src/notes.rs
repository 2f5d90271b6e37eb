//! The names behind the kernel's numbers, kept as JSON in a pinned map.
//!
//! A note is split into chunks, and its first chunk is written last, so a note is whole or absent.
//! A note that is in use is rewritten only if it fits in one chunk.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};
use enforcer_common::state::{Binding, Counters};
use ipnet::{IpNet, Ipv6Net};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use policy::{Cluster, Containers, PodIdentity, PodSelector};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::map::Map;
use super::object::Size;
use super::sys;

const CHUNK_BYTES: usize = 768;
/// What the notes of one policy may take.
pub const MAX_POLICY_CHUNKS: usize = 1 << 16;
/// What the names of cgroups may take before child workloads are given no more.
pub const MAX_NAME_CHUNKS: usize = 1 << 15;
/// Room for the largest policy twice over, beside those names and all that is small.
const MAX_CHUNKS: usize = 1 << 18;

/// These numbers are pinned with the notes, so each keeps its meaning.
pub enum Kind {
    Policy = 1,
    Revision = 2,
    Table = 3,
    Cgroup = 4,
    Reported = 5,
    Account = 6,
    Drops = 7,
    Pod = 8,
    Containers = 9,
}

pub trait Note: Serialize + DeserializeOwned {
    const KIND: Kind;
}

/// The policy on one side, with all that is needed to cover a new cgroup. Its id is the side.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct PolicyMetadata {
    pub hash: String,
    pub profiles: Vec<ProfileMetadata>,
    /// What the tables were compiled with, for a daemon that starts while the API server is away.
    #[serde(default)]
    pub cluster: Cluster,
}

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct ProfileMetadata {
    pub name: String,
    pub cgroups: Vec<String>,
    #[serde(default)]
    pub pods: Vec<PodSelector>,
    pub table: u64,
    pub revision: u64,
    pub flags: u32,
    /// The bytes of a [`enforcer_common::state::Shortcut`].
    pub shortcut: u64,
}

impl ProfileMetadata {
    pub fn is_audit(&self) -> bool {
        self.binding().has(Binding::AUDIT)
    }

    pub fn binding(&self) -> Binding {
        let profile = totals_key(&self.name);
        Binding {
            table: self.table,
            revision: self.revision,
            profile,
            flags: self.flags,
            shortcut: bytemuck::cast(self.shortcut),
        }
    }
}

pub fn totals_key(profile: &str) -> u32 {
    (super::tables::short(Sha256::new_with_prefix(profile)) >> 32) as u32
}

/// One profile as one policy had it.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Revision {
    pub profile: String,
    /// The policy's hash.
    pub policy: String,
    pub labels: Vec<String>,
    pub internal_networks: Vec<IpNet>,
    pub nat64_prefixes: Vec<Ipv6Net>,
    pub internal_domains: Vec<String>,
}

/// Written before a table's first entry, and removed after its last.
#[derive(Deserialize, Serialize)]
pub struct TableMetadata {
    pub complete: bool,
}

/// A cgroup's path. Its id is the cgroup's.
#[derive(Deserialize, Serialize)]
pub struct CgroupMetadata {
    /// Percent-encoded, since a path need not be UTF-8.
    name: String,
    /// The id of the cgroup that the path starts from.
    pub root: u64,
}

impl CgroupMetadata {
    pub fn new(name: &Path, root: u64) -> Self {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        Self { name: percent_encode(name.as_os_str().as_bytes(), ESCAPED).to_string(), root }
    }

    pub fn name(&self) -> PathBuf {
        OsString::from_vec(percent_decode_str(&self.name).collect()).into()
    }
}

// The id of both is that of the pod's cgroup.
impl Note for PodIdentity {
    const KIND: Kind = Kind::Pod;
}

impl Note for Containers {
    const KIND: Kind = Kind::Containers;
}

/// How many of a workload's dropped events and DNS packets the audit has accounted for.
/// Its id is the workload's.
#[derive(Clone, Copy, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Reported(pub u64, pub u64);

impl Reported {
    pub fn all_of(tally: &Counters) -> Self {
        Self(tally.dropped, tally.dropped_captures)
    }
}

impl Note for Reported {
    const KIND: Kind = Kind::Reported;
}

impl Note for PolicyMetadata {
    const KIND: Kind = Kind::Policy;
}

impl Note for Revision {
    const KIND: Kind = Kind::Revision;
}

impl Note for TableMetadata {
    const KIND: Kind = Kind::Table;
}

impl Note for CgroupMetadata {
    const KIND: Kind = Kind::Cgroup;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Key {
    id: u64,
    kind: u32,
    chunk: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Chunk {
    /// The length of the whole note.
    total: u32,
    bytes: [[u8; 256]; CHUNK_BYTES / 256],
}

/// How many chunks a note takes.
pub fn chunks_of(note: &impl Note) -> io::Result<usize> {
    Ok(serde_json::to_vec(note)?.len().div_ceil(CHUNK_BYTES))
}

pub struct Notes(Map<Key, Chunk>);

impl Notes {
    /// Starts with what an earlier layout's notes say of cgroups, of events and of the audit. Its
    /// policy and tables describe maps that are not carried over.
    pub fn create(path: &Path, size: Size, earlier: Option<&Self>) -> io::Result<()> {
        let room = if size == Size::Full { MAX_CHUNKS } else { MAX_POLICY_CHUNKS };
        let map = sys::create_hash_map::<Key, Chunk>(room as u32)?;
        if let Some(earlier) = earlier {
            let left_behind = [Kind::Policy as u32, Kind::Table as u32];
            let notes = earlier.0.entries()?.into_iter();
            Map::new(map.try_clone()?)?
                .set_all(notes.filter(|(key, _)| !left_behind.contains(&key.kind)))?;
        }
        sys::pin(map.as_fd(), path)
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        Map::open(path).map(Self)
    }

    pub fn get<N: Note>(&self, id: u64) -> io::Result<Option<N>> {
        let mut bytes = Vec::new();
        for chunk in 0.. {
            let Some(part) = self.0.get(&Key { id, kind: N::KIND as u32, chunk })? else {
                break;
            };
            bytes.extend_from_slice(part.bytes.as_flattened());
            if let Some(whole) = bytes.get(..part.total as usize) {
                return Ok(Some(serde_json::from_slice(whole)?));
            }
        }
        Ok(None)
    }

    pub fn has<N: Note>(&self, id: u64) -> io::Result<bool> {
        Ok(self.0.get(&Key { id, kind: N::KIND as u32, chunk: 0 })?.is_some())
    }

    pub fn put<N: Note>(&self, id: u64, note: &N) -> io::Result<()> {
        let bytes = serde_json::to_vec(note)?;
        if bytes.len() > CHUNK_BYTES && self.has::<N>(id)? {
            self.remove::<N>(&BTreeSet::from([id]))?;
        }
        for (index, part) in bytes.chunks(CHUNK_BYTES).enumerate().rev() {
            let mut chunk = Chunk { total: bytes.len() as u32, ..Chunk::zeroed() };
            chunk.bytes.as_flattened_mut()[..part.len()].copy_from_slice(part);
            self.0.set(&Key { id, kind: N::KIND as u32, chunk: index as u32 }, &chunk)?;
        }
        Ok(())
    }

    /// The ids that have any chunk, so that a half-written note can be found and removed.
    pub fn ids<N: Note>(&self) -> io::Result<BTreeSet<u64>> {
        Ok(self.chunks::<N>()?.into_iter().collect())
    }

    /// Whether more is taken than the names of child workloads may have.
    pub fn is_crowded(&self) -> io::Result<bool> {
        Ok(self.0.keys()?.len() >= MAX_NAME_CHUNKS)
    }

    /// The id of each chunk of one kind of note.
    pub fn chunks<N: Note>(&self) -> io::Result<Vec<u64>> {
        let keys = self.0.keys()?.into_iter();
        Ok(keys.filter(|key| key.kind == N::KIND as u32).map(|key| key.id).collect())
    }

    pub fn remove<N: Note>(&self, ids: &BTreeSet<u64>) -> io::Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        for &id in ids {
            self.0.remove(&Key { id, kind: N::KIND as u32, chunk: 0 })?;
        }
        // One at a time, since a key that is listed while others change may be listed twice.
        let doomed = |key: &&Key| key.kind == N::KIND as u32 && ids.contains(&key.id);
        self.0.keys()?.iter().filter(doomed).try_for_each(|key| self.0.remove(key))
    }
}
