//! The static checks, quickest first. A warning is a failure.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::packages::{self, Purpose};
use crate::toolchain::Toolchain;
use crate::{conda, ebpf, workspace};

const SCRIPTS: [&str; 3] = [".ci/run", "*.sh", "deploy/debian/p*"];
const TOOLS: [&str; 2] = ["actionlint", "cargo-deny=0.19"];

/// Stops at the first check that fails.
pub fn run(sh: &Shell) -> Result<()> {
    packages::provide(sh, Purpose::Lint)?;
    let (current, pinned) = (Toolchain::current(sh)?, Toolchain::pinned(sh)?);
    current.require("rustfmt", "bin/cargo-fmt")?;
    for toolchain in [&current, &pinned] {
        toolchain.require("clippy", "bin/cargo-clippy")?;
    }

    cmd!(sh, "cargo fmt --all --check").run()?;

    let scripts =
        cmd!(sh, "git ls-files --cached --others --exclude-standard {SCRIPTS...}").read()?;
    cmd!(sh, "shellcheck").args(scripts.lines()).run()?;
    sh.cmd(tool(sh, "actionlint")?).run()?;
    sh.cmd(tool(sh, "cargo-deny")?).args(["check", "licenses", "bans", "sources"]).run()?;

    workspace::cargo(sh, "check")?.arg("--all-targets").run()?;
    // The fuzz targets share the workspace's dependencies, so checking them builds nothing more.
    let everything = ["--all-targets", "--features", "enforcer-fuzz/targets"];
    workspace::cargo(sh, "clippy")?.args(everything).args(["--", "--deny", "warnings"]).run()?;
    for (feature, _) in ebpf::OBJECTS {
        let options = ["--features", feature, "--", "--deny", "warnings"];
        ebpf::cargo(sh, &pinned, "clippy")?.args(options).run()?;
    }
    Ok(())
}

/// Checks the dependencies against RustSec's advisories. It is no part of `run`, because it needs the
/// internet, and because a new advisory should not fail an unrelated change.
pub fn advisories(sh: &Shell) -> Result<()> {
    Ok(sh.cmd(tool(sh, "cargo-deny")?).args(["check", "advisories"]).run()?)
}

/// The path of one of `TOOLS`, which are installed if need be.
fn tool(sh: &Shell, name: &str) -> Result<PathBuf> {
    Ok(conda::provide(sh, "lint", &TOOLS)?.join(name))
}
