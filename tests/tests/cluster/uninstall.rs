//! The manual's way to uninstall. It sorts last, since it ends what the other tests share.

use enforcer_tests::Protocol::Tcp;

use crate::support::*;

#[test]
#[ignore = "needs a cluster: run `cargo xtask kubernetes`"]
fn uninstalling_leaves_no_pins() {
    let cluster = Cluster::installed();
    let mut agent = cluster.probe_in("agents/agent");
    cluster.assert_confined(&mut agent);
    assert_ne!(cluster.sh("find /sys/fs/bpf -type f"), "");
    cluster.sh(&manual().1);
    assert_eq!(cluster.sh("find /sys/fs/bpf -type f"), "");
    assert_eq!(agent.reach(Tcp, cluster.node.address()), Ok(()));
    assert_eq!(cluster.forbidden(), 1);
}
