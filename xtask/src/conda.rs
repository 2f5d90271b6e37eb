//! Programs that Debian 12 lacks, from conda-forge.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::host;

/// Installs `packages` into the cache under `name`, and returns the directory of their commands.
pub fn provide(sh: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    let conda = host::cache()?.join("conda");
    let (prefix, wanted) = (conda.join(name), packages.join(" "));
    host::install_once(sh, &prefix, &wanted, || {
        cmd!(sh, "micromamba create --yes --quiet --override-channels --channel conda-forge")
            .arg("--prefix")
            .arg(&prefix)
            .args(packages)
            .env("MAMBA_ROOT_PREFIX", conda.join("downloads"))
            .run()
            .with_context(|| format!("cannot install {wanted}\nhelp: put micromamba on PATH"))
    })?;
    Ok(prefix.join("bin"))
}
