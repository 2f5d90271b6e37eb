//! Confines the calling process as a command would be, for the broker that `run` starts.

use anyhow::{Context, Result};
use linux::cgroup::Cgroup;

use super::{Account, daemons, domain, mounts, privileges, seccomp};

/// Call it while the process has one thread, and before it makes any socket that is to be judged.
/// The cgroup must be covered already.
pub fn confine_self(cgroup: &Cgroup, account: &Account) -> Result<()> {
    let hidden = daemons::survey(account, &Vec::new(), &[])?;
    cgroup.join()?;
    mounts::isolate(&hidden)?;
    std::env::set_current_dir("/").context("cannot leave the working directory")?;
    privileges::drop_to(account)?;
    domain::enter(None).context("cannot enter a Landlock domain")?;
    seccomp::install().context("cannot install the seccomp filter")
}
