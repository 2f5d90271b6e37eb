//! Decides who may use the control socket: root, outside every workload. The kernel says who calls.

use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use linux::cgroup::Root;
use loader::{StateDir, Store};
use nix::sys::socket::{getsockopt, sockopt};

/// `instance` is the directory that holds the daemon's pins, and those of every run.
pub fn admit(caller: &UnixStream, instance: &StateDir, root: &Root) -> Result<()> {
    let peer = getsockopt(caller, sockopt::PeerCredentials)?;
    ensure!(peer.uid() == 0, "only root may use the control socket\nhelp: run this with sudo");
    ensure!(
        peer.pid() > 0,
        "the controller cannot see which cgroup this process is in\n\
         help: run this in the controller's PID namespace"
    );
    let Some(cgroup) = root.of_process(peer.pid().cast_unsigned())? else {
        return Ok(());
    };
    let ancestors = cgroup.name.ancestors().map(|name| Ok(root.get(name)?.id));
    let ancestors: Vec<_> = ancestors.collect::<Result<_>>().context("cannot read its cgroups")?;
    for dir in instance.runs()?.into_iter().chain([instance.clone()]) {
        let Some(store) = Store::open(&dir)? else { continue };
        for &ancestor in &ancestors {
            ensure!(
                store.policy_maps().in_force(ancestor)?.is_none(),
                "a workload may not use the control socket\n\
                 help: run this from outside the covered cgroups"
            );
        }
    }
    Ok(())
}
