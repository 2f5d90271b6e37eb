//! The compiled programs: their hooks, and loading them into the kernel.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::panic::resume_unwind;
use std::sync::LazyLock;
use std::{io, thread};

use anyhow::{Context, Result, bail};
use aya::programs::Program;
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use sha2::{Digest, Sha256};

use super::diagnosis::explain;
use super::{debug, tables};

/// Built by `cargo xtask ebpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("enforcer.bpf.o");
static DEBUG_OBJECT: &[u8] = aya::include_bytes_aligned!("enforcer-debug.bpf.o");

fn object() -> &'static [u8] {
    // For `cargo xtask conditions`. It is chosen at build time, and never in an optimised build.
    #[cfg(debug_assertions)]
    if let Some(path) = option_env!("ENFORCER_BUILD_OBJECT_FILE") {
        return std::fs::read(path).unwrap_or_default().leak();
    }
    if debug::is_on() { DEBUG_OBJECT } else { OBJECT }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Hook {
    /// The program's name, and its link's.
    pub name: &'static str,
    /// The kernel's `bpf_attach_type`.
    pub kind: u32,
}

pub const EGRESS: Hook = Hook { name: "egress", kind: 1 };

/// In the order of attaching. The first makes an anchor's storage, and denies nothing while that is
/// empty. So it can be filled before any program that would.
pub const HOOKS: [Hook; 9] = [
    Hook { name: "ingress", kind: 0 },
    Hook { name: "connect4", kind: 10 },
    Hook { name: "connect6", kind: 11 },
    Hook { name: "sendmsg4", kind: 14 },
    Hook { name: "sendmsg6", kind: 15 },
    EGRESS,
    Hook { name: "sock_create", kind: 2 },
    Hook { name: "post_bind4", kind: 12 },
    Hook { name: "post_bind6", kind: 13 },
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
pub static DIGEST: LazyLock<String> =
    LazyLock::new(|| format!("{:016x}", tables::short(Sha256::new_with_prefix(object()))));

/// The object, with its maps made and no program loaded yet.
pub struct Object(Ebpf);

impl Object {
    /// Reuses each map that is pinned at its path in `pins`, and pins it there otherwise.
    pub fn new(size: Size, pins: &[(&str, std::path::PathBuf)]) -> Result<Self> {
        let mut loader = loader();
        if !debug::is_on() {
            loader.verifier_log_level(VerifierLogLevel::STATS);
        }
        if size == Size::Single {
            loader.map_max_entries("CAPTURES", 1 << 20);
            loader.map_max_entries("EVENTS", 1 << 20).map_max_entries("RECENT", 1024);
            loader.map_max_entries("ENDPOINTS", 4096);
            for name in ["QUARANTINE", "TALLIES", "SPARE_TALLIES", "TOTALS"] {
                loader.map_max_entries(name, 64);
            }
        }
        for (name, path) in pins {
            loader.map_pin_path(name, path.as_path());
        }
        loader
            .load(object())
            .map(Self)
            .map_err(|error| explain(error.into(), "create the eBPF maps"))
    }

    /// Loads these programs side by side, since the verifier is most of a start.
    pub fn load(&mut self, names: &[&str]) -> Result<Vec<OwnedFd>> {
        let mut programs: HashMap<_, _> = self.0.programs_mut().collect();
        thread::scope(|scope| {
            let start = |&name| {
                let program =
                    programs.remove(name).with_context(|| format!("no program {name}"))?;
                Ok(thread::Builder::new().spawn_scoped(scope, move || load(name, program))?)
            };
            let loading = names.iter().map(start).collect::<Result<Vec<_>>>()?;
            loading.into_iter().map(|it| it.join().unwrap_or_else(|it| resume_unwind(it))).collect()
        })
    }

    /// A map that was not pinned, and that user space has a type for.
    pub fn map(&self, name: &str) -> io::Result<OwnedFd> {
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
fn loader<'a>() -> EbpfLoader<'a> {
    let make = || {
        // A failure costs only that time.
        let _ = linux::seccomp::refuse_to_this_thread(libc::SYS_openat);
        EbpfLoader::new()
    };
    let mut loader = thread::scope(|scope| scope.spawn(make).join()).unwrap_or_default();
    loader.btf(None);
    loader
}

fn load(name: &str, program: &mut Program) -> Result<OwnedFd> {
    match program {
        Program::CgroupSkb(program) => program.load(),
        Program::CgroupSock(program) => program.load(),
        Program::CgroupSockAddr(program) => program.load(),
        _ => bail!("the program {name} has an unexpected type"),
    }
    .map_err(|error| explain(error.into(), &format!("load the eBPF program {name}")))?;
    Ok(program.fd()?.as_fd().try_clone_to_owned()?)
}
