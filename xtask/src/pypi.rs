//! Libraries for the system's Python, from PyPI.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::Shell;

use crate::host;

/// Installs `packages` into the cache under `name`, and returns the directory for `PYTHONPATH`.
pub fn provide(sh: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    let directory = host::cache()?.join("pypi").join(name);
    // A wheel with compiled code suits only one release of Python.
    let python = host::system(sh, "python3").arg("--version").read()?;
    let wanted = format!("{} for {python}", packages.join(" "));
    host::install_once(sh, &directory, &wanted, || {
        eprintln!("Installing {wanted} into {}.", directory.display());
        host::system(sh, "python3")
            .args(["-m", "pip", "install", "--quiet", "--only-binary=:all:", "--target"])
            .arg(&directory)
            .args(packages)
            .env("PIP_ROOT_USER_ACTION", "ignore")
            .run()
            .with_context(|| format!("cannot install {wanted}"))
    })?;
    Ok(directory)
}
