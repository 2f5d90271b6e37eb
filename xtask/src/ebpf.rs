//! Builds the eBPF objects that the binary embeds.
//!
//! The bytes depend on the source, `Cargo.lock` and the pinned toolchain alone: not on the
//! folder, the user, the crate mirror or the caller's build settings.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell};

use crate::host;
use crate::toolchain::Toolchain;

/// Each object's feature, and its file.
pub const OBJECTS: [(&str, &str); 4] = [
    ("programs", "crates/loader/src/enforcer.bpf.o"),
    ("basic", "crates/loader/src/enforcer-basic.bpf.o"),
    ("debug", "crates/loader/src/enforcer-debug.bpf.o"),
    ("ancestry", "crates/loader/src/ancestry/ancestry.bpf.o"),
];
const TARGET: &str = "bpfel-unknown-none";
/// Separate from the workspace's, so that neither build waits for the other's lock.
const TARGET_DIR: &str = "target/ebpf";

/// Builds the objects and replaces the checked-in ones, or with `check` fails if they differ.
pub fn run(sh: &Shell, check: bool) -> Result<()> {
    let toolchain = Toolchain::pinned(sh)?;
    for (feature, object) in OBJECTS {
        let built = build(sh, &toolchain, feature)?;
        if sh.read_binary_file(object).is_ok_and(|checked_in| checked_in == built) {
            eprintln!("{object} matches the source");
            continue;
        }
        ensure!(
            !check,
            "{object} is not what the source builds\n\
             help: run `cargo xtask ebpf` and commit the result"
        );
        sh.write_file(object, &built)?;
        eprintln!("Wrote {object}, {} bytes", built.len());
    }
    Ok(())
}

pub fn build(sh: &Shell, toolchain: &Toolchain<'_>, feature: &str) -> Result<Vec<u8>> {
    cargo(sh, toolchain, "build")?.args(["--features", feature]).run()?;
    let binary = if feature == "ancestry" { feature } else { "enforcer-ebpf" };
    let linked = Path::new(TARGET_DIR).join(TARGET).join("ebpf").join(binary);
    let stripped = linked.with_extension("stripped");
    toolchain.strip(&linked, &stripped)?;
    Ok(sh.read_binary_file(stripped)?)
}

/// A cargo subcommand set up for the programs and their target.
pub fn cargo<'a>(sh: &Shell, toolchain: &Toolchain<'a>, subcommand: &str) -> Result<Cmd<'a>> {
    let mut flags = vec![
        // The programs read no registers, so one architecture's bindings serve all.
        r#"--cfg=bpf_target_arch="x86_64""#.to_owned(),
        "-Cdebuginfo=2".to_owned(),
        "-Clink-arg=--btf".to_owned(),
        // Otherwise even 16 bytes are cleared by a call, and a loop over each byte.
        "-Clink-arg=--disable-expand-memcpy-in-order".to_owned(),
        format!("-Clinker={}", toolchain.linker()?.display()),
    ];
    for (from, to) in neutral_paths(sh, toolchain)? {
        flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    }
    let mut command = toolchain
        .tool("cargo")
        .args([subcommand, "--package=enforcer-ebpf"])
        .args(["--profile=ebpf", "--target", TARGET, "--target-dir", TARGET_DIR])
        // The target has no prebuilt `core`, and building it is an unstable feature.
        .arg("-Zbuild-std=core")
        .env("RUSTC_BOOTSTRAP", "1")
        // This form outranks RUSTFLAGS and every configuration file.
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("CARGO_INCREMENTAL", "0");
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"CARGO_PROFILE_") {
            command = command.env_remove(name);
        }
    }
    Ok(command)
}

/// The directories whose names would reach BTF's line information, and what to call them.
fn neutral_paths(sh: &Shell, toolchain: &Toolchain<'_>) -> Result<Vec<(PathBuf, &'static str)>> {
    let mut paths = vec![(sh.current_dir(), "/enforcer"), (toolchain.sysroot.clone(), "/rust")];
    paths.extend(host::registries()?.into_iter().map(|registry| (registry, "/crates")));
    // rustc applies the last match, so a directory must follow any that holds it.
    paths.sort();
    Ok(paths)
}
