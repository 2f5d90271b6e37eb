//! The compiled programs: their hooks, and loading them into the kernel.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use aya::programs::Program;
use aya::util::KernelVersion;
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use sha2::{Digest, Sha256};

use super::{debug, tables};

/// Built by `cargo xtask ebpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("enforcer.bpf.o");

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Hook {
    /// The program's name, and its link's.
    pub name: &'static str,
    /// The kernel's `bpf_attach_type`.
    pub kind: u32,
}

pub const EGRESS: Hook = Hook { name: "egress", kind: 1 };

/// In the order of attaching. The first never denies, which lets an anchor's storage be made and
/// filled before any program that would deny for finding it empty.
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
pub static DIGEST: LazyLock<String> = LazyLock::new(|| {
    let digest = Sha256::new().chain_update(OBJECT).chain_update([debug::level()]);
    format!("{:016x}", tables::short(digest))
});

/// The object, with its maps made and no program loaded yet.
pub struct Object(Ebpf);

impl Object {
    /// Reuses each map that is pinned at its path in `pins`, and pins it there otherwise.
    pub fn new(size: Size, pins: &[(&str, std::path::PathBuf)]) -> Result<Self> {
        let running = KernelVersion::current().context("cannot read the kernel's version")?;
        ensure!(
            running >= KernelVersion::new(5, 15, 0),
            "cannot load the eBPF programs: this is Linux {running}, and they need 5.15 or later\n\
             help: boot a newer kernel, such as that of Debian 12 or Ubuntu 22.04"
        );
        let level = debug::level();
        let mut loader = EbpfLoader::new();
        // The programs read no kernel structure, so they need no relocation against its BTF.
        loader.btf(None);
        loader.override_global(aya_log::LEVEL, &level, true);
        if level == 0 {
            loader.map_max_entries("AYA_LOGS", 4096).verifier_log_level(VerifierLogLevel::STATS);
        }
        if size == Size::Single {
            loader.map_max_entries("CAPTURES", 1 << 20);
            loader.map_max_entries("EVENTS", 1 << 20).map_max_entries("RECENT", 1024);
            for name in ["QUARANTINE", "TALLIES", "TOTALS"] {
                loader.map_max_entries(name, 64);
            }
        }
        for (name, path) in pins {
            loader.map_pin_path(name, path.as_path());
        }
        loader.load(OBJECT).map(Self).map_err(|error| explain(error.into(), "create the eBPF maps"))
    }

    pub fn load(&mut self, name: &str) -> Result<OwnedFd> {
        let program = self.0.program_mut(name).with_context(|| format!("no program {name}"))?;
        match program {
            Program::CgroupSkb(program) => program.load(),
            Program::CgroupSock(program) => program.load(),
            Program::CgroupSockAddr(program) => program.load(),
            _ => bail!("the program {name} has an unexpected type"),
        }
        .map_err(|error| explain(error.into(), &format!("load the eBPF program {name}")))?;
        Ok(program.fd()?.as_fd().try_clone_to_owned()?)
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

fn explain(error: anyhow::Error, action: &str) -> anyhow::Error {
    let cause = error.root_cause().downcast_ref::<io::Error>().and_then(io::Error::raw_os_error);
    let help = match cause {
        Some(libc::EPERM) => "run as root, or with CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON",
        Some(libc::ENOMEM) => "free some memory, or raise this cgroup's memory limit",
        _ => "the kernel needs CONFIG_BPF_SYSCALL and CONFIG_CGROUP_BPF",
    };
    anyhow::anyhow!("cannot {action}: {error:#}\nhelp: {help}")
}
