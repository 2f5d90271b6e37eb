//! Writes the container image as an archive that Docker, Podman, containerd and skopeo all read.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use xshell::{Shell, cmd};

/// Options that make tar's output reproducible.
const REPRODUCIBLE: [&str; 4] = ["--sort=name", "--owner=0", "--group=0", "--mtime=@0"];

/// `root` holds `usr/bin/enforcer`, and nothing else of it is taken.
pub fn write(sh: &Shell, root: &Path, tag: &str, archive: &Path) -> Result<()> {
    let parts = sh.create_temp_dir()?;
    let _inside = sh.push_dir(parts.path());
    cmd!(sh, "tar --create {REPRODUCIBLE...} --file layer.tar --directory {root} usr/bin")
        .quiet()
        .run()?;
    let digest = cmd!(sh, "sha256sum layer.tar").read()?;
    let config = json!({
        "architecture": cmd!(sh, "dpkg --print-architecture").read()?,
        "os": "linux",
        "config": { "Entrypoint": ["/usr/bin/enforcer"], "Env": ["PATH=/usr/bin"], "User": "65534:65534" },
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{digest:.64}")] },
    });
    let manifest = json!([{ "Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"] }]);
    sh.write_file("config.json", config.to_string())?;
    sh.write_file("manifest.json", manifest.to_string())?;
    let pack = cmd!(
        sh,
        "tar --create {REPRODUCIBLE...} --file {archive} manifest.json config.json layer.tar"
    );
    Ok(pack.quiet().run()?)
}
