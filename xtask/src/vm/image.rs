//! The guest's root disk: Debian 13 with systemd and all that the tests call. It holds nothing of
//! this project, so it is built once and then cached.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::root::Root;
use crate::{host, packages};

const SUITE: &str = "trixie";
const CUSTOMIZE: &str = "xtask/guest/customize.sh";
/// Installed in addition to the packages of `cargo xtask test`.
const PACKAGES: &str = "systemd systemd-sysv systemd-resolved dbus dbus-user-session libpam-systemd \
    kmod procps busybox-static ca-certificates promtool \
    docker.io docker-cli podman crun netavark iptables \
    containerd runc etcd-server containernetworking-plugins conntrack";
const OPTIONS: [&str; 8] = [
    "--mode=root",
    "--variant=apt",
    // A mirror may be a snapshot.
    "--aptopt=Acquire::Check-Valid-Until \"false\"",
    "--aptopt=Acquire::Check-Date \"false\"",
    "--dpkgopt=force-unsafe-io",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    "--dpkgopt=path-exclude=/usr/include/*",
];

pub fn provide(sh: &Shell) -> Result<PathBuf> {
    let wanted: Vec<_> = packages::for_tests().chain(PACKAGES.split_whitespace()).collect();
    let mut recipe = DefaultHasher::new();
    (SUITE, &wanted, OPTIONS, sh.read_file(CUSTOMIZE)?).hash(&mut recipe);
    let cache = sh.create_dir(host::cache()?.join("vm"))?;
    let image = cache.join(format!("root-{:016x}.img", recipe.finish()));
    if !image.exists() {
        eprintln!("Building the guest's disk, once. This takes a few minutes.");
        let partial = cache.join("root.partial");
        build(sh, &wanted, &partial).context("cannot build the guest's disk")?;
        std::fs::rename(partial, &image)?;
    }
    Ok(image)
}

fn build(sh: &Shell, wanted: &[&str], image: &Path) -> Result<()> {
    let root = Root::in_order_to(sh, "install Debian into the guest's disk")?;
    let tree = image.with_extension("tree");
    let remove_tree = || root.tool(&["rm", "-rf", "--one-file-system"]).arg(&tree).run();
    remove_tree()?;
    // In a mount namespace of its own, so that the chroot's mounts never show on the host.
    root.tool(&[
        &format!("PATH={}", packages::path()),
        "unshare",
        "--mount",
        "mmdebstrap",
        "--quiet",
    ])
    .args(OPTIONS)
    .arg(format!("--include={}", wanted.join(",")))
    .arg(SUITE)
    .arg(&tree)
    .arg(format!("deb {} {SUITE} main", mirror(sh)?))
    .run()?;
    root.tool(&["sh", CUSTOMIZE]).arg(&tree).run()?;
    // The caller creates the file, so that root does not own it.
    sh.write_file(image, "")?;
    root.tool(&["mke2fs", "-q", "-t", "ext4", "-d"]).arg(&tree).arg(image).arg("6G").run()?;
    Ok(remove_tree()?)
}

/// The Debian mirror that this machine uses.
fn mirror(sh: &Shell) -> Result<String> {
    let format = "$(REPO_URI)";
    let mirrors = cmd!(sh, "apt-get indextargets --format {format} 'Label: Debian'").read()?;
    let first = mirrors.lines().next().map(str::to_owned);
    first.context("apt knows no Debian mirror\nhelp: run this on Debian, after `apt-get update`")
}
