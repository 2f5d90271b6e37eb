//! Opens a log for appending, as root, at a path that an agent may have had a hand in.

use std::fs::{self, File, OpenOptions};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// `-` is standard output. The file stays root's, so that no workload can rewrite it.
pub fn open(path: &Path) -> Result<File> {
    if path == Path::new("-") {
        return Ok(std::io::stdout().as_fd().try_clone_to_owned()?.into());
    }
    let open = || -> Result<File> {
        let path = std::path::absolute(path)?;
        let directory = fs::metadata(path.parent().unwrap_or(&path))?;
        let mut flags = libc::O_NOFOLLOW;
        for step in path.ancestors() {
            let Some(link) = fs::symlink_metadata(step).ok().filter(fs::Metadata::is_symlink)
            else {
                continue;
            };
            // A user's link may lead to that user's own directory, and never steers root elsewhere.
            ensure!(
                link.uid() == 0 || (step != path && link.uid() == directory.uid()),
                "{} is a symbolic link that user {} made\nhelp: give the real path",
                step.display(),
                link.uid()
            );
            if step == path {
                flags = 0;
            }
        }
        Ok(OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o644)
            .custom_flags(flags)
            .open(path)?)
    };
    open().with_context(|| format!("cannot open the log {}", path.display()))
}
