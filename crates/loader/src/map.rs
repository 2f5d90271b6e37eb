//! A typed handle on a map. Its key and value sizes are checked once, when it is opened.

#![expect(unsafe_code, reason = "the kernel reads and writes keys and values through pointers")]

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::ptr;

use bytemuck::Pod;

use super::sys::{self, Command, number, pair};

pub struct Map<K, V> {
    fd: OwnedFd,
    types: PhantomData<(K, V)>,
}

/// Whether an update failed for lack of room. Hash maps and tries say so differently.
pub fn is_full(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::E2BIG | libc::ENOSPC))
}

impl<K: Pod, V: Pod> Map<K, V> {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        const PER_CPU_TYPES: [u32; 4] = [5, 6, 10, 21];
        let [kind, _, key, value, ..] = sys::info(fd.as_fd())?;
        if (key as usize, value as usize) != (size_of::<K>(), size_of::<V>())
            || PER_CPU_TYPES.contains(&kind)
        {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a map has the wrong shape"));
        }
        Ok(Self { fd, types: PhantomData })
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        Self::new(sys::get(path)?)
    }

    pub fn id(&self) -> io::Result<u32> {
        Ok(sys::info(self.fd.as_fd())?[1])
    }

    /// Runs a command on one element. False means that there is no such element.
    fn element(&self, command: Command, key: *const K, other: u64) -> io::Result<bool> {
        let mut attributes = [pair(number(self.fd.as_fd()), 0), key as u64, other, 0];
        // SAFETY: the methods below pass a whole `K`, and the `K` or `V` that the command takes.
        // `new` checked that those are the map's sizes.
        match unsafe { sys::bpf(command, &mut attributes) } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            result => result.map(|_| true),
        }
    }

    pub fn get(&self, key: &K) -> io::Result<Option<V>> {
        let mut value = V::zeroed();
        Ok(self.element(Command::Lookup, key, (&raw mut value) as u64)?.then_some(value))
    }

    pub fn set(&self, key: &K, value: &V) -> io::Result<()> {
        match self.element(Command::Update, key, ptr::from_ref(value) as u64)? {
            true => Ok(()),
            false => Err(io::ErrorKind::NotFound.into()),
        }
    }

    pub fn set_if_absent(&self, key: &K, value: &V) -> io::Result<()> {
        self.get(key)?.map_or_else(|| self.set(key, value), |_| Ok(()))
    }

    pub fn remove(&self, key: &K) -> io::Result<()> {
        self.element(Command::Delete, key, 0).map(drop)
    }

    pub fn keys(&self) -> io::Result<Vec<K>> {
        let mut keys: Vec<K> = Vec::new();
        while let Some(next) = self.key_after(keys.last())? {
            keys.push(next);
        }
        Ok(keys)
    }

    /// After none, or after one that the map lacks, comes the first.
    pub fn key_after(&self, key: Option<&K>) -> io::Result<Option<K>> {
        let (last, mut next) = (key.map_or(ptr::null(), ptr::from_ref), K::zeroed());
        Ok(self.element(Command::NextKey, last, (&raw mut next) as u64)?.then_some(next))
    }

    pub fn entries(&self) -> io::Result<Vec<(K, V)>> {
        let entry = |key| self.get(&key).map(|value| Some((key, value?))).transpose();
        self.keys()?.into_iter().filter_map(entry).collect()
    }

    pub fn set_all(&self, entries: impl Iterator<Item = (K, V)>) -> io::Result<()> {
        let (keys, values): (Vec<K>, Vec<V>) = entries.unzip();
        self.batch(Command::UpdateBatch, &keys, values.as_ptr())
    }

    /// Removes every element whose key passes the test.
    pub fn remove_where(&self, doomed: impl Fn(&K) -> bool) -> io::Result<()> {
        self.remove_all(&Vec::from_iter(self.keys()?.into_iter().filter(doomed)))
    }

    pub fn remove_all(&self, keys: &[K]) -> io::Result<()> {
        self.batch(Command::DeleteBatch, keys, ptr::null())
    }

    fn batch(&self, command: Command, keys: &[K], values: *const V) -> io::Result<()> {
        let target = pair(keys.len() as u32, number(self.fd.as_fd()));
        let mut attributes = [0, 0, keys.as_ptr() as u64, values as u64, target, 0, 0];
        // SAFETY: the count is that of the keys, and of the values if the command reads them.
        unsafe { sys::bpf(command, &mut attributes) }.map(drop)
    }
}
