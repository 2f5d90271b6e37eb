//! Builds the .deb, the tarball and the container image, all around the same static binary.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::container_image;
use crate::workspace::Built;

pub const DIST: &str = "target/dist";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const STARTER_POLICY: &str = "deploy/policy.toml";
const STARTER_BROKER: &str = "deploy/broker.toml";
/// Each file or directory, and its path below the prefix.
const FILES: [(&str, &str); 9] = [
    ("deploy/systemd/system", "lib/systemd/system"),
    ("deploy/systemd/examples", "share/enforcer/examples"),
    (STARTER_POLICY, "share/enforcer/examples/policy.toml"),
    (STARTER_BROKER, "share/enforcer/examples/broker.toml"),
    ("deploy/monitoring", "share/enforcer/monitoring"),
    ("docs", "share/doc/enforcer/docs"),
    ("README.md", "share/doc/enforcer/README.md"),
    ("LICENSE-APACHE", "share/doc/enforcer/LICENSE-APACHE"),
    ("LICENSE-MIT", "share/doc/enforcer/LICENSE-MIT"),
];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/enforcer"),
    ("fish", "share/fish/vendor_completions.d/enforcer.fish"),
    ("zsh", "share/zsh/vendor-completions/_enforcer"),
];

pub fn run(sh: &Shell) -> Result<()> {
    let dist = build(sh, &Built::binaries(sh)?, DIST)?;
    sh.read_dir(dist)?.iter().for_each(|file| println!("{}", file.display()));
    Ok(())
}

/// Replaces `directory` with one that holds the packages, and returns its full path.
pub fn build(sh: &Shell, built: &Built, directory: &str) -> Result<PathBuf> {
    sh.remove_path(directory)?;
    let (dist, stage) = (sh.create_dir(directory)?, sh.create_temp_dir()?);
    let root = stage.path().join("root");
    fill_prefix(sh, &built.binary("enforcer")?, &root.join("usr"))?;
    copy(sh, STARTER_POLICY, &root.join("etc/enforcer/policy.toml"))?;
    copy(sh, STARTER_BROKER, &root.join("etc/enforcer/broker.toml"))?;
    copy(sh, "deploy/debian", &root.join("DEBIAN"))?;
    // Whatever the caller's umask: the daemon refuses a policy that its group can write.
    cmd!(sh, "chmod --recursive u=rwX,go=rX {root}").quiet().run()?;

    let name = format!("enforcer-{VERSION}-{}-linux", std::env::consts::ARCH);
    let (tarball, rename) = (dist.join(format!("{name}.tar.gz")), format!("s,^usr,{name},"));
    cmd!(sh, "tar --create --gzip --file {tarball} --directory {root} --transform {rename}")
        .args(["--sort=name", "--owner=0", "--group=0", "usr"])
        .quiet()
        .run()?;
    deb(sh, &root, &dist)?;
    let image = dist.join(format!("enforcer-{VERSION}-image.tar"));
    container_image::write(sh, &root, &format!("localhost/enforcer:{VERSION}"), &image)?;
    Ok(dist)
}

fn fill_prefix(sh: &Shell, enforcer: &Path, prefix: &Path) -> Result<()> {
    copy(sh, enforcer, &prefix.join("bin/enforcer"))?;
    FILES.iter().try_for_each(|(from, to)| copy(sh, from, &prefix.join(to)))?;
    for (shell, path) in COMPLETIONS {
        let script = cmd!(sh, "{enforcer} completions {shell}").output()?.stdout;
        sh.write_file(prefix.join(path), script)?;
    }
    let manual = prefix.join("share/man/man1");
    cmd!(sh, "{enforcer} manual {manual}").quiet().run()?;
    Ok(cmd!(sh, "gzip --no-name --recursive {manual}").quiet().run()?)
}

fn deb(sh: &Shell, root: &Path, dist: &Path) -> Result<()> {
    let control = root.join("DEBIAN/control");
    let architecture = cmd!(sh, "dpkg --print-architecture").read()?;
    let fields = format!("Version: {VERSION}\nArchitecture: {architecture}\n");
    sh.write_file(&control, sh.read_file(&control)? + &fields)?;
    for script in ["postinst", "prerm", "postrm"] {
        fs::set_permissions(control.with_file_name(script), Permissions::from_mode(0o755))?;
    }
    // gzip, because every dpkg reads it, and quickly.
    let build = cmd!(sh, "dpkg-deb --root-owner-group -Zgzip -z6 --build {root} {dist}");
    Ok(build.quiet().ignore_stdout().run()?)
}

fn copy(sh: &Shell, from: impl AsRef<Path>, to: &Path) -> Result<()> {
    let from = from.as_ref();
    sh.create_dir(to.parent().unwrap_or(to))?;
    Ok(cmd!(sh, "cp --recursive {from} {to}").quiet().run()?)
}
