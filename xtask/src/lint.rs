//! The static checks, quickest first. A warning is a failure.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::packages::{self, Purpose};
use crate::toolchain::Toolchain;
use crate::{conda, ebpf, workspace};

const SCRIPTS: [&str; 3] = [".ci/run", "*.sh", "deploy/debian/p*"];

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
    let actionlint = conda::provide(sh, "lint", &["actionlint"])?.join("actionlint");
    cmd!(sh, "{actionlint}").run()?;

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
