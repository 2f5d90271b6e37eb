//! Reads a policy from disk.
//!
//! A read is bounded in size, and unless the policy is only being looked at, it cannot block and
//! is from a file that no workload could have changed.

mod lease;
mod trust;

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use policy::{MAX_POLICY_BYTES, Parsed, Policy};

pub use self::trust::Trust;
use crate::text::printable;

pub const DEFAULT_PATH: &str = "/etc/enforcer/policy.toml";

pub struct Loaded {
    pub policy: Policy,
    /// Rendered without colour, and empty if there are none.
    pub warnings: String,
}

/// Reads and validates a policy. If it has mistakes, the error shows them all.
pub fn load(path: &Path, reader: Trust) -> Result<Loaded> {
    let bytes = read(path, &reader)?;
    let name = name(path);
    match policy::parse(&bytes) {
        Ok(Parsed { policy, warnings }) => {
            Ok(Loaded { policy, warnings: warnings.render(&name, &bytes, false) })
        }
        Err(errors) => {
            let errors = errors.render(&name, &bytes, false);
            bail!("cannot use policy {name}: it is not valid\n\n{}", errors.trim_end())
        }
    }
}

/// The file's bytes, up to one past the limit, which is enough for the parser to refuse it.
pub fn read(path: &Path, reader: &Trust) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path, reader)
        .and_then(|file| Ok(file.take(MAX_POLICY_BYTES as u64 + 1).read_to_end(&mut bytes)?))
        .with_context(|| format!("cannot use policy {}", name(path)))?;
    Ok(bytes)
}

/// Why `apply` and `daemon` would refuse this file whatever it holds, if they would.
pub fn objection(path: &Path) -> Option<anyhow::Error> {
    path.is_file().then(|| open(path, &Trust::RootOnly).err())?
}

/// The path, fit for a terminal.
pub fn name(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

fn open(path: &Path, reader: &Trust) -> Result<File> {
    let only_looking = matches!(reader, Trust::Any);
    let check_type = |metadata: Metadata| {
        let readable = metadata.is_file() || only_looking && metadata.file_type().is_fifo();
        ensure!(readable, "it is not a regular file\nhelp: give the path of a TOML file");
        Ok(())
    };
    // Before the open, because opening a device can act on it, and after, in case of a swap.
    check_type(fs::metadata(path)?)?;
    let flags = libc::O_NOCTTY | if only_looking { 0 } else { libc::O_NONBLOCK };
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    check_type(file.metadata()?)?;

    if let Some(cause) = reader.objection(path, &file)? {
        bail!(
            "{cause}\nhelp: use a copy that only root can change: \
             sudo install -D -m 644 {} {DEFAULT_PATH}",
            name(path)
        );
    }
    if matches!(reader, Trust::RootOnly) {
        lease::hold_off_writers(&file)?;
    }
    Ok(file)
}
