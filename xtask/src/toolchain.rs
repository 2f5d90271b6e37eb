//! The one Rust release and the one linker that build the eBPF object.
//!
//! Both are pinned because the object's bytes depend on them. They are chosen here and not in a
//! `rust-toolchain.toml`, so that everything else builds on any later stable Rust.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::host;

const RUST: &str = "1.95.0";
/// The last release that borrows rustc's LLVM. Later ones need one from the system.
const LINKER: &str = "0.10.3";

/// An installed Rust toolchain.
pub struct Toolchain<'a> {
    sh: &'a Shell,
    /// Its name for rustup, unless it is the one in use anyway.
    name: Option<&'static str>,
    pub sysroot: PathBuf,
}

impl<'a> Toolchain<'a> {
    /// The toolchain that plain `cargo` uses.
    pub fn current(sh: &'a Shell) -> Result<Self> {
        Self::locate(sh, None)
    }

    /// The pinned release with the source of `core`, installed if need be.
    pub fn pinned(sh: &'a Shell) -> Result<Self> {
        let in_use = cmd!(sh, "rustc --version").read()?.split(' ').nth(1) == Some(RUST);
        if !in_use && !succeeds(cmd!(sh, "rustup run {RUST} rustc --version")) {
            cmd!(sh, "rustup toolchain install {RUST} --profile minimal --no-self-update")
                .run()
                .with_context(|| format!("cannot install Rust {RUST} for the eBPF object"))?;
        }
        let toolchain = Self::locate(sh, (!in_use).then_some(RUST))?;
        toolchain.require("rust-src", "lib/rustlib/src/rust/library/core")?;
        Ok(toolchain)
    }

    fn locate(sh: &'a Shell, name: Option<&'static str>) -> Result<Self> {
        let mut toolchain = Self { sh, name, sysroot: PathBuf::new() };
        toolchain.sysroot = toolchain.tool("rustc").args(["--print", "sysroot"]).read()?.into();
        Ok(toolchain)
    }

    /// A command for one of its programs, such as `cargo`.
    pub fn tool(&self, program: &str) -> Cmd<'a> {
        match self.name {
            Some(name) => cmd!(self.sh, "rustup run {name} {program}"),
            None => cmd!(self.sh, "{program}"),
        }
    }

    /// Adds a rustup component unless `file` exists in the sysroot.
    pub fn require(&self, component: &str, file: &str) -> Result<()> {
        if !self.sysroot.join(file).exists() {
            let choice = self.name.map(|name| format!("--toolchain={name}"));
            cmd!(self.sh, "rustup component add {component} {choice...}")
                .run()
                .with_context(|| format!("cannot install the Rust component {component}"))?;
        }
        Ok(())
    }

    /// The path of bpf-linker, which is built into the cache on first use.
    pub fn linker(&self) -> Result<PathBuf> {
        let root = host::cache()?.join(format!("bpf-linker-{LINKER}"));
        let linker = root.join("bin/bpf-linker");
        if !linker.exists() {
            eprintln!("Building bpf-linker {LINKER}, once. This takes a minute.");
            // Unoptimised, since LLVM does all of its work.
            self.tool("cargo")
                .args([
                    "install",
                    "bpf-linker",
                    "--locked",
                    "--debug",
                    "--version",
                    LINKER,
                    "--root",
                ])
                .arg(&root)
                .env("CARGO_ENCODED_RUSTFLAGS", "")
                .env("CARGO_PROFILE_DEV_DEBUG", "0")
                .run()?;
        }
        Ok(linker)
    }

    /// Copies an object without its DWARF. BTF stays, since the loader needs it.
    pub fn strip(&self, from: &Path, to: &Path) -> Result<()> {
        let host = self.tool("rustc").args(["--print", "host-tuple"]).read()?;
        let objcopy = self.sysroot.join("lib/rustlib").join(host).join("bin/rust-objcopy");
        cmd!(self.sh, "{objcopy} --strip-debug {from} {to}")
            .env("LD_LIBRARY_PATH", self.sysroot.join("lib"))
            .quiet()
            .run()?;
        Ok(())
    }
}

fn succeeds(command: Cmd<'_>) -> bool {
    command.quiet().ignore_stdout().ignore_stderr().run().is_ok()
}
