//! Reads a broker's configuration, and checks who could have changed it.
//!
//! A file that any user could change is refused, since that includes the agents. A broker does not
//! know which accounts its agents have, so if only a certain other user or group could change the
//! file, the broker warns and goes on. Root and the broker's own user are trusted.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::{Result, bail};
use nix::unistd::{getegid, geteuid};
use policy::MAX_BROKER_CONFIG_BYTES;

use super::{Trust, name};

pub struct Contents {
    /// Up to one past the limit, which is enough for the parser to refuse the file.
    pub bytes: Vec<u8>,
    /// Who else could change the file.
    pub warning: Option<String>,
}

pub fn read(path: &Path) -> Result<Contents> {
    let file = File::open(path)?;
    let warning = check_writers(path, &file)?;
    let mut bytes = Vec::new();
    file.take(MAX_BROKER_CONFIG_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(Contents { bytes, warning })
}

/// Fails if any user could change the file. Returns a warning if some could.
fn check_writers(path: &Path, file: &File) -> Result<Option<String>> {
    // A pipe that has no name, as from `<(...)`, is written only by whoever started the broker.
    if file.metadata()?.file_type().is_fifo() && path.canonicalize().is_err() {
        return Ok(None);
    }
    let (name, uid) = (name(path), geteuid().as_raw());
    let unknown = |error: io::Error| Some(format!("cannot tell who could change it: {error}"));
    if let Ok(Some(cause)) = Trust::OwnerAndGroup.objection(path, file) {
        bail!("{cause}\nhelp: run `chmod o-w` on that path, or move the file to /etc/enforcer");
    }
    // Not through NSS, whose modules a static build cannot load.
    let groups = fs::read_to_string("/etc/group").unwrap_or_default();
    let private_group = private_group(uid, getegid().as_raw(), &groups);
    let trust = Trust::RootOrUser { uid, private_group };
    Ok(trust.objection(path, file).unwrap_or_else(unknown).map(|cause| {
        format!(
            "{name} may not be safe from agents: {cause}\n\
             help: use a copy that only root or the broker's user can change, as in /etc/enforcer"
        )
    }))
}

/// The group that has the user's own number, and lists no members. Many systems give each user
/// one, and then make new files writable by it.
fn private_group(uid: u32, gid: u32, group_file: &str) -> Option<u32> {
    let unshared = format!(":{gid}:");
    (gid == uid && group_file.lines().any(|line| line.ends_with(&unshared))).then_some(gid)
}

#[cfg(test)]
mod tests {
    use super::private_group;

    #[test]
    fn a_group_is_private_only_if_it_has_the_users_number_and_no_members() {
        let groups = "users:x:100:\nalone:x:1000:\nshared:x:1001:agent\n";
        assert_eq!(private_group(1000, 1000, groups), Some(1000));
        for (uid, gid) in [(1000, 100), (1001, 1001), (1002, 1002)] {
            assert_eq!(private_group(uid, gid, groups), None);
        }
    }
}
