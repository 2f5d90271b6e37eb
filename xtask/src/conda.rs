//! Programs that Debian 12 lacks, from conda-forge.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::host;

/// Installs `packages` into the cache under `name`, and returns the directory of their commands.
pub fn provide(sh: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    let conda = host::cache()?.join("conda");
    let (prefix, wanted) = (conda.join(name), packages.join(" "));
    // Written last, so an interrupted installation is made again.
    let marker = prefix.join("receipt");
    if !sh.read_file(&marker).is_ok_and(|installed| installed == wanted) {
        sh.remove_path(&prefix)?;
        cmd!(sh, "micromamba create --yes --quiet --override-channels --channel conda-forge")
            .arg("--prefix")
            .arg(&prefix)
            .args(packages)
            .env("MAMBA_ROOT_PREFIX", conda.join("downloads"))
            .run()
            .with_context(|| format!("cannot install {wanted}\nhelp: put micromamba on PATH"))?;
        sh.write_file(marker, wanted)?;
    }
    Ok(prefix.join("bin"))
}
