//! The static checks, quickest first. A warning is a failure.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::ebpf;
use crate::packages::{self, Purpose};
use crate::toolchain::Toolchain;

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
        cmd!(sh, "git ls-files --cached --others --exclude-standard .ci/run *.sh").read()?;
    cmd!(sh, "shellcheck").args(scripts.lines()).run()?;

    cmd!(sh, "cargo check --workspace --all-targets").run()?;
    cmd!(sh, "cargo clippy --workspace --all-targets -- --deny warnings").run()?;
    ebpf::cargo(sh, &pinned, "clippy")?.args(["--", "--deny", "warnings"]).run()?;
    Ok(())
}
