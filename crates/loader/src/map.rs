//! A typed handle on a map. Its key and value sizes are checked once, when it is opened.
//!
//! A handle is [`ReadOnly`] unless its type says otherwise. Such a handle has no method that writes,
//! and its descriptor has `BPF_F_RDONLY`, so the kernel refuses a write too. A pinned map is opened
//! for writing only through [`LockedPins`], which takes a [`Lock`].

#![expect(unsafe_code, reason = "the kernel reads and writes keys and values through pointers")]

use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::{io, ptr};

use aya_obj::generated::{BPF_F_NO_PREALLOC, bpf_cmd, bpf_map_type};
use bytemuck::Pod;

use crate::lock::Lock;
use crate::sys;

/// A look-up in one of these writes a value for each CPU, which would overrun a `V`.
const PER_CPU_TYPES: [bpf_map_type; 4] = [
    bpf_map_type::BPF_MAP_TYPE_PERCPU_HASH,
    bpf_map_type::BPF_MAP_TYPE_PERCPU_ARRAY,
    bpf_map_type::BPF_MAP_TYPE_LRU_PERCPU_HASH,
    bpf_map_type::BPF_MAP_TYPE_PERCPU_CGROUP_STORAGE_DEPRECATED,
];

pub enum ReadOnly {}
pub enum ReadWrite {}

pub struct Map<K, V, Access = ReadOnly> {
    fd: OwnedFd,
    types: PhantomData<(K, V, Access)>,
}

/// A set of maps that can be opened by name, all with one kind of access.
pub trait MapSource {
    type Access;

    fn descriptor(&self, name: &str) -> io::Result<OwnedFd>;

    fn open<K: Pod, V: Pod>(&self, name: &str) -> io::Result<Map<K, V, Self::Access>> {
        Map::new(self.descriptor(name)?)
    }
}

/// The maps pinned in a directory, for reading.
pub struct Pins<'a>(pub &'a Path);

/// The maps pinned in a directory, for writing. The caller keeps the lock as long as the maps.
pub struct LockedPins<'a>(&'a Path);

impl<'a> LockedPins<'a> {
    pub fn new(directory: &'a Path, _held: &'a Lock) -> Self {
        Self(directory)
    }
}

impl MapSource for Pins<'_> {
    type Access = ReadOnly;

    fn descriptor(&self, name: &str) -> io::Result<OwnedFd> {
        sys::get_read_only(&self.0.join(name))
    }
}

impl MapSource for LockedPins<'_> {
    type Access = ReadWrite;

    fn descriptor(&self, name: &str) -> io::Result<OwnedFd> {
        sys::get(&self.0.join(name))
    }
}

/// Whether an update failed for lack of room. Hash maps and tries say so differently.
pub fn is_full(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::E2BIG | libc::ENOSPC))
}

impl<K, V, Access> AsFd for Map<K, V, Access> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl<K: Pod, V: Pod, Access> Map<K, V, Access> {
    pub(crate) fn new(fd: OwnedFd) -> io::Result<Self> {
        let info = sys::map_info(fd.as_fd())?;
        if (info.key_size as usize, info.value_size as usize) != (size_of::<K>(), size_of::<V>())
            || PER_CPU_TYPES.iter().any(|&per_cpu| per_cpu as u32 == info.type_)
        {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a map has the wrong shape"));
        }
        Ok(Self { fd, types: PhantomData })
    }

    pub fn id(&self) -> io::Result<u32> {
        Ok(sys::map_info(self.as_fd())?.id)
    }

    /// Runs a command on one element. Returns false if there is no such element.
    fn element(&self, command: bpf_cmd, key: *const K, value_or_next: u64) -> io::Result<bool> {
        let mut attr = sys::zeroed_attr();
        attr.__bindgen_anon_2.map_fd = sys::raw(self.as_fd());
        attr.__bindgen_anon_2.key = key as u64;
        attr.__bindgen_anon_2.__bindgen_anon_1.value = value_or_next;
        // SAFETY: the methods below pass a whole `K`, and the `K` or `V` that the command takes.
        // `new` checked that those are the map's sizes.
        match unsafe { sys::bpf(command, &mut attr) } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            result => result.map(|_| true),
        }
    }

    pub fn get(&self, key: &K) -> io::Result<Option<V>> {
        let mut value = V::zeroed();
        let found = self.element(bpf_cmd::BPF_MAP_LOOKUP_ELEM, key, (&raw mut value) as u64)?;
        Ok(found.then_some(value))
    }

    pub fn keys(&self) -> io::Result<Vec<K>> {
        let mut keys: Vec<K> = Vec::new();
        while let Some(next) = self.key_after(keys.last())? {
            keys.push(next);
        }
        Ok(keys)
    }

    /// Returns the first key if `key` is `None` or is not in the map.
    pub fn key_after(&self, key: Option<&K>) -> io::Result<Option<K>> {
        let (last, mut next) = (key.map_or(ptr::null(), ptr::from_ref), K::zeroed());
        let found = self.element(bpf_cmd::BPF_MAP_GET_NEXT_KEY, last, (&raw mut next) as u64)?;
        Ok(found.then_some(next))
    }

    pub fn entries(&self) -> io::Result<Vec<(K, V)>> {
        let entry = |key| self.get(&key).map(|value| Some((key, value?))).transpose();
        self.keys()?.into_iter().filter_map(entry).collect()
    }
}

impl<K: Pod, V: Pod> Map<K, V, ReadWrite> {
    /// A new hash map. It needs no lock, since nobody else can reach it until it is pinned.
    pub fn create_hash(max_entries: u32) -> io::Result<Self> {
        let hash = bpf_map_type::BPF_MAP_TYPE_HASH;
        Self::new(sys::create_map::<K, V>(hash, max_entries, BPF_F_NO_PREALLOC)?)
    }

    pub fn set(&self, key: &K, value: &V) -> io::Result<()> {
        match self.element(bpf_cmd::BPF_MAP_UPDATE_ELEM, key, ptr::from_ref(value) as u64)? {
            true => Ok(()),
            false => Err(io::ErrorKind::NotFound.into()),
        }
    }

    pub fn set_if_absent(&self, key: &K, value: &V) -> io::Result<()> {
        self.get(key)?.map_or_else(|| self.set(key, value), |_| Ok(()))
    }

    pub fn set_all(&self, entries: impl Iterator<Item = (K, V)>) -> io::Result<()> {
        let (keys, values): (Vec<K>, Vec<V>) = entries.unzip();
        self.batch(bpf_cmd::BPF_MAP_UPDATE_BATCH, &keys, values.as_ptr())
    }

    pub fn remove(&self, key: &K) -> io::Result<()> {
        self.element(bpf_cmd::BPF_MAP_DELETE_ELEM, key, 0).map(drop)
    }

    pub fn remove_where(&self, matches: impl Fn(&K) -> bool) -> io::Result<()> {
        self.remove_all(&Vec::from_iter(self.keys()?.into_iter().filter(matches)))
    }

    pub fn remove_all(&self, keys: &[K]) -> io::Result<()> {
        self.batch(bpf_cmd::BPF_MAP_DELETE_BATCH, keys, ptr::null())
    }

    fn batch(&self, command: bpf_cmd, keys: &[K], values: *const V) -> io::Result<()> {
        let mut attr = sys::zeroed_attr();
        attr.batch.map_fd = sys::raw(self.as_fd());
        attr.batch.keys = keys.as_ptr() as u64;
        attr.batch.values = values as u64;
        attr.batch.count = keys.len() as u32;
        // SAFETY: the count is that of the keys, and of the values if the command reads them.
        unsafe { sys::bpf(command, &mut attr) }.map(drop)
    }
}
