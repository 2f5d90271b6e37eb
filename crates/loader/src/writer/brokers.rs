//! Makes each broker's own maps, and tells the programs where it listens.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::thread;

use aya_obj::generated::{BPF_F_NO_PREALLOC, bpf_map_type};
use enforcer_common::Destination;
use enforcer_common::broker::{BrokerAddress, Caller, GrantedName, MAX_GRANTS};

use super::Writer;
use crate::counters::totals_key;
use crate::map::{MapSource, Pins};
use crate::state_dir::QUARANTINE_PIN;
use crate::{pins, sys};

/// Each is also the name of the map that holds one of these for every broker.
const OWN_MAPS: [&str; 2] = ["GRANTED", "CALLERS"];
/// Twice a listener's queue. The kernel sets some entries aside for each processor.
const CALLERS: usize = 8192;
const CALLERS_FOR_A_PROCESSOR: usize = 256;

impl Writer {
    /// The descriptors for [`crate::BrokerMaps`], and an id that changes if the maps are made anew.
    pub fn broker_maps(&self, cgroup: u64) -> io::Result<([OwnedFd; 3], u32)> {
        let directory = self.brokers_directory().join(cgroup.to_string());
        let [granted, callers] = OWN_MAPS.map(|name| directory.join(name));
        pins::make(&directory)?;
        if !granted.exists() {
            let (kind, flags) = (bpf_map_type::BPF_MAP_TYPE_HASH, BPF_F_NO_PREALLOC);
            let map = sys::create_map::<Destination, GrantedName>(kind, MAX_GRANTS as u32, flags)?;
            sys::pin(map.as_fd(), &granted)?;
        }
        if !callers.exists() {
            let processors = aya::util::nr_cpus().map_err(|(_, error)| error)?;
            let entries = CALLERS.max(processors * CALLERS_FOR_A_PROCESSOR) as u32;
            let kind = bpf_map_type::BPF_MAP_TYPE_LRU_HASH;
            sys::pin(sys::create_map::<Destination, Caller>(kind, entries, 0)?.as_fd(), &callers)?;
        }
        let install = |name: &str| {
            let (all, own) = (self.open_map::<u64, u32>(name)?, sys::get(&directory.join(name))?);
            let id = sys::map_info(own.as_fd())?.id;
            if all.get(&cgroup)? != Some(id) {
                all.set(&cgroup, &sys::raw(own.as_fd()))?;
            }
            io::Result::Ok(id)
        };
        // Each update waits for an RCU grace period, and side by side they share one.
        let id = thread::scope(|scope| {
            let first = thread::Builder::new().spawn_scoped(scope, || install(OWN_MAPS[0]));
            let id = install(OWN_MAPS[1]);
            let first = match first {
                Ok(thread) => {
                    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                }
                // A run's command may have used up the threads.
                Err(_) => install(OWN_MAPS[0]),
            };
            first.and(id)
        })?;
        let quarantined = Pins(self.dir().path()).descriptor(QUARANTINE_PIN)?;
        Ok(([sys::get(&granted)?, sys::get_read_only(&callers)?, quarantined], id))
    }

    /// From here on the profile's DNS and granted addresses lead to this listener, while it is open.
    pub fn register_broker(
        &self,
        profile: &str,
        address: &BrokerAddress,
        listener: BorrowedFd<'_>,
    ) -> io::Result<()> {
        let (brokers, profile) =
            (self.open_map::<u32, BrokerAddress>("BROKERS")?, totals_key(profile));
        let listeners = self.open_map::<u64, u64>("LISTENERS")?;
        // The port comes first: the old one may be another program's by now.
        if brokers.get(&profile)? != Some(*address) {
            brokers.set(&profile, address)?;
        }
        if listeners.get(&address.cgroup)? != Some(rustix::net::sockopt::socket_cookie(listener)?) {
            listeners.set(&address.cgroup, &sys::raw(listener).into())?;
        }
        Ok(())
    }

    /// Leads nothing more to a broker that is about to end or to be replaced.
    pub fn withdraw_broker(&self, cgroup: u64) -> io::Result<()> {
        let listeners = self.open_map::<u64, u64>("LISTENERS")?;
        listeners.get(&cgroup)?.map_or(Ok(()), |_| listeners.remove(&cgroup))
    }

    /// Drops what is left of every broker but those in these cgroups.
    pub fn keep_brokers(&self, cgroups: &BTreeSet<u64>) -> io::Result<()> {
        for directory in pins::list(&self.brokers_directory())? {
            let id = directory.file_name().and_then(|name| name.to_str()?.parse().ok());
            let Some(id) = id.filter(|id| !cgroups.contains(id)) else { continue };
            let brokers = self.open_map::<u32, BrokerAddress>("BROKERS")?;
            for (profile, _) in brokers.entries()?.iter().filter(|(_, at)| at.cgroup == id) {
                brokers.remove(profile)?;
            }
            OWN_MAPS.iter().try_for_each(|name| self.open_map::<u64, u32>(name)?.remove(&id))?;
            pins::remove(&directory)?;
        }
        Ok(())
    }

    fn brokers_directory(&self) -> PathBuf {
        self.dir().layout().join("brokers")
    }
}
