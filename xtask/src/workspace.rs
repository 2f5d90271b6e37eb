//! Builds the workspace as the calling user, and finds the executables.
//!
//! The tests, the guests and the packages share one build: optimised and static, of the whole
//! workspace with its dev-dependencies. So no step recompiles what another has built, and the binary
//! that is packaged is the one tested. Only the demo and the mutation tests use a debug build.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

/// A cargo subcommand for that build.
pub fn cargo<'a>(sh: &'a Shell, subcommand: &str) -> Result<Cmd<'a>> {
    // Naming the target keeps the flag away from procedural macros, which cannot be static.
    let target = cmd!(sh, "rustc --print host-tuple").read()?;
    Ok(cmd!(sh, "cargo {subcommand} --workspace --release --target {target}")
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env("RUSTC_WORKSPACE_WRAPPER", sh.current_dir().join("xtask/rustc-wrapper.sh")))
}

/// What a build produced.
pub struct Built {
    messages: Vec<Value>,
}

impl Built {
    /// Builds the binaries.
    pub fn binaries(sh: &Shell) -> Result<Self> {
        // Asking for examples, even where there are none, brings in the dev-dependencies' features.
        Self::build(sh, &["--bins", "--examples"])
    }

    /// Builds the binaries and every test.
    pub fn everything(sh: &Shell) -> Result<Self> {
        Self::build(sh, &["--bins", "--tests"])
    }

    /// Builds only the three programs that the demo starts, unoptimised.
    pub fn debug_demo(sh: &Shell) -> Result<Self> {
        let packages = ["--package=enforcer", "--package=enforcer-tests"];
        let build = cmd!(sh, "cargo build {packages...} --bin=enforcer --bin=demo --bin=probe");
        // Incremental state slows a first build, and the demo is usually built once.
        Self::by(build.env("CARGO_INCREMENTAL", "0"))
    }

    /// Builds what the kernel tests need, unoptimised and so with the hooks for testing.
    pub fn debug_lab(sh: &Shell) -> Result<Self> {
        let targets = ["--bin=enforcer", "--bin=probe", "--test=kernel"];
        Self::by(cmd!(sh, "cargo build --workspace --profile=test {targets...}"))
    }

    fn build(sh: &Shell, targets: &[&str]) -> Result<Self> {
        Self::by(cargo(sh, "build")?.args(targets))
    }

    /// Runs a `cargo build`.
    pub fn by(build: Cmd<'_>) -> Result<Self> {
        let output = build.arg("--message-format=json-render-diagnostics").read()?;
        let messages = output.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        Ok(Self { messages })
    }

    /// The path of a binary.
    pub fn binary(&self, name: &str) -> Result<PathBuf> {
        self.executable(name, false)
    }

    /// The path of an integration test.
    pub fn test(&self, name: &str) -> Result<PathBuf> {
        self.executable(name, true)
    }

    fn executable(&self, name: &str, test: bool) -> Result<PathBuf> {
        self.messages
            .iter()
            .filter(|message| message["target"]["name"] == name)
            .filter(|message| message["target"]["kind"][0] != "lib")
            .filter(|message| message["profile"]["test"] == test)
            .find_map(|message| message["executable"].as_str())
            .map(PathBuf::from)
            .with_context(|| format!("cargo built no executable named {name}"))
    }
}
