//! The compiled programs: their hooks, and loading them into the kernel.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::panic::resume_unwind;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{io, iter, thread};

use anyhow::{Context, Result, bail};
use aya::programs::{CgroupSkb, Program as AyaProgram};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_obj::generated::bpf_attach_type;
use sha2::{Digest, Sha256};

use crate::diagnosis::explain;
use crate::digest::short_id;
use crate::map::{MapSource, ReadWrite};

/// Built by `cargo xtask ebpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("enforcer.bpf.o");
static BASIC_OBJECT: &[u8] = aya::include_bytes_aligned!("enforcer-basic.bpf.o");
static DEBUG_OBJECT: &[u8] = aya::include_bytes_aligned!("enforcer-debug.bpf.o");

/// Whether to load the object that has debug output. It is apart since even dead code slows loading.
pub fn debugging() -> bool {
    std::env::var_os("ENFORCER_DEBUG").is_some()
}

/// Which programs a policy needs. The verifier's time grows with their length, and a run waits for it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ProgramSet {
    /// Without the code for tripwires and byte counts.
    Basic,
    Whole,
}

fn object(set: ProgramSet) -> &'static [u8] {
    // For `cargo xtask conditions`. It is chosen at build time, and never in an optimised build.
    #[cfg(debug_assertions)]
    if let Some(path) = option_env!("ENFORCER_BUILD_OBJECT_FILE") {
        return std::fs::read(path).unwrap_or_default().leak();
    }
    match set {
        _ if debugging() => DEBUG_OBJECT,
        ProgramSet::Basic => BASIC_OBJECT,
        ProgramSet::Whole => OBJECT,
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Hook {
    /// The program's name, and its link's.
    pub name: &'static str,
    pub attach_type: bpf_attach_type,
}

/// A loaded program of this build.
pub struct Program {
    pub hook: Hook,
    pub fd: OwnedFd,
    pub id: u32,
}

pub const EGRESS: Hook =
    Hook { name: "egress", attach_type: bpf_attach_type::BPF_CGROUP_INET_EGRESS };

/// In the order of attaching. Attaching the first creates an anchor's storage, and that program denies
/// nothing while the storage is empty. So the storage is filled before any program can deny.
pub const HOOKS: [Hook; 15] = [
    Hook { name: "ingress", attach_type: bpf_attach_type::BPF_CGROUP_INET_INGRESS },
    Hook { name: "connect4", attach_type: bpf_attach_type::BPF_CGROUP_INET4_CONNECT },
    Hook { name: "connect6", attach_type: bpf_attach_type::BPF_CGROUP_INET6_CONNECT },
    Hook { name: "sendmsg4", attach_type: bpf_attach_type::BPF_CGROUP_UDP4_SENDMSG },
    Hook { name: "sendmsg6", attach_type: bpf_attach_type::BPF_CGROUP_UDP6_SENDMSG },
    EGRESS,
    Hook { name: "sock_create", attach_type: bpf_attach_type::BPF_CGROUP_INET_SOCK_CREATE },
    Hook { name: "post_bind4", attach_type: bpf_attach_type::BPF_CGROUP_INET4_POST_BIND },
    Hook { name: "post_bind6", attach_type: bpf_attach_type::BPF_CGROUP_INET6_POST_BIND },
    Hook { name: "recvmsg4", attach_type: bpf_attach_type::BPF_CGROUP_UDP4_RECVMSG },
    Hook { name: "recvmsg6", attach_type: bpf_attach_type::BPF_CGROUP_UDP6_RECVMSG },
    Hook { name: "getpeername4", attach_type: bpf_attach_type::BPF_CGROUP_INET4_GETPEERNAME },
    Hook { name: "getpeername6", attach_type: bpf_attach_type::BPF_CGROUP_INET6_GETPEERNAME },
    ADDED_HOOKS[0],
    ADDED_HOOKS[1],
];

/// The hooks that an earlier build of this layout does not have. They only count bytes.
pub const ADDED_HOOKS: [Hook; 2] = [
    Hook { name: "sock_release", attach_type: bpf_attach_type::BPF_CGROUP_INET_SOCK_RELEASE },
    Hook { name: "sock_ops", attach_type: bpf_attach_type::BPF_CGROUP_SOCK_OPS },
];

/// How much room new maps get.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Size {
    /// For a host's workloads.
    Full,
    /// For one command, where making large maps would be most of the start-up time.
    Single,
}

/// Tells these programs from those of any other build.
pub static DIGEST: LazyLock<String> = LazyLock::new(|| {
    format!("{:016x}", short_id(Sha256::new_with_prefix(object(ProgramSet::Whole))))
});

/// The object, with its maps made and no program loaded yet.
pub struct Object(Ebpf);

impl Object {
    /// Reuses each map that is pinned at its path in `pins`, and pins it there otherwise.
    pub fn new(size: Size, set: ProgramSet, pins: &[(&str, std::path::PathBuf)]) -> Result<Self> {
        let mut loader = loader();
        if !debugging() {
            loader.verifier_log_level(VerifierLogLevel::STATS);
        }
        if size == Size::Single {
            loader.map_max_entries("CAPTURES", 1 << 20);
            loader.map_max_entries("EVENTS", 1 << 20).map_max_entries("RECENT", 1024);
            loader.map_max_entries("ENDPOINTS", 4096);
            loader.map_max_entries("IN_FLIGHT", 1024);
            let of_brokers = ["BROKERS", "LISTENERS", "GRANTED", "CALLERS"];
            let of_workloads = ["QUARANTINE", "TALLIES", "SPARE_TALLIES", "WIRE_STATES"];
            let of_profiles = ["TOTALS", "DENIALS", "TRIPWIRES"];
            for name in of_workloads.iter().chain(&of_profiles).chain(&of_brokers) {
                loader.map_max_entries(name, 64);
            }
        }
        for (name, path) in pins {
            loader.map_pin_path(name, path.as_path());
        }
        loader
            .load(object(set))
            .map(Self)
            .map_err(|error| explain(error.into(), "create the eBPF maps"))
    }

    /// Loads these programs on every processor, since the verifier takes most of the start-up time.
    pub fn load<'a>(&mut self, names: &[&'a str]) -> Result<Vec<(&'a str, OwnedFd)>> {
        let mut programs: HashMap<_, _> = self.0.programs_mut().collect();
        let find = |&name| {
            Ok((name, programs.remove(name).with_context(|| format!("no program {name}"))?))
        };
        let mut waiting = names.iter().map(find).collect::<Result<Vec<_>>>()?;
        // The longest goes first, or it would end up running alone.
        waiting.sort_by_key(|(name, _)| *name != EGRESS.name);
        let threads = thread::available_parallelism().map_or(1, usize::from).min(waiting.len());
        let waiting = Mutex::new(waiting.into_iter());
        let next = || waiting.lock().unwrap_or_else(PoisonError::into_inner).next();
        let load_some = || -> Result<Vec<_>> {
            iter::from_fn(next).map(|(name, program)| Ok((name, load(name, program)?))).collect()
        };
        thread::scope(|scope| {
            let start = |_| thread::Builder::new().spawn_scoped(scope, load_some);
            // A run's command shares its limit on threads, and must not be able to hold off a reload.
            let others = Vec::from_iter((1..threads).flat_map(start));
            let mut loaded = load_some()?;
            for thread in others {
                loaded.extend(thread.join().unwrap_or_else(|panic| resume_unwind(panic))?);
            }
            Ok(loaded)
        })
    }

    pub fn packet_program(&self, name: &str) -> Result<&CgroupSkb> {
        Ok(self.0.program(name).with_context(|| format!("no program {name}"))?.try_into()?)
    }
}

/// The oracle's maps, which are not pinned and so need no lock.
impl MapSource for Object {
    type Access = ReadWrite;

    fn descriptor(&self, name: &str) -> io::Result<OwnedFd> {
        use aya::maps::Map::{Array, CgroupStorage, HashMap, LpmTrie};
        match self.0.map(name) {
            Some(Array(data) | CgroupStorage(data) | HashMap(data) | LpmTrie(data)) => {
                data.fd().as_fd().try_clone_to_owned()
            }
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }
}

/// A loader without the kernel's BTF. The programs read no kernel structure, so only the verifier
/// needs it.
///
/// aya parses it unasked, which takes longer than all the rest of a start, and 17 MiB. So the
/// loader is made on a thread that can open no file.
pub(crate) fn loader<'a>() -> EbpfLoader<'a> {
    let make = || {
        // A failure costs only that time.
        let _ = linux::seccomp::refuse_to_this_thread(libc::SYS_openat);
        EbpfLoader::new()
    };
    let made =
        thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, make).ok()?.join().ok());
    let mut loader = made.unwrap_or_default();
    loader.btf(None);
    loader
}

fn load(name: &str, program: &mut AyaProgram) -> Result<OwnedFd> {
    match program {
        AyaProgram::CgroupSkb(program) => program.load(),
        AyaProgram::CgroupSock(program) => program.load(),
        AyaProgram::CgroupSockAddr(program) => program.load(),
        AyaProgram::SockOps(program) => program.load(),
        _ => bail!("the program {name} has an unexpected type"),
    }
    .map_err(|error| explain(error.into(), &format!("load the eBPF program {name}")))?;
    Ok(program.fd()?.as_fd().try_clone_to_owned()?)
}
