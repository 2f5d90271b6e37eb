//! Finds and runs the system's programs, and the servers that `cargo xtask` has unpacked.

use std::env;
use std::env::consts::ARCH;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Where `cargo xtask` unpacks servers, with the libraries that the system lacks.
const UNPACKED: &str = "/var/cache/enforcer-tests";

/// Finds a program, or fails the test with the Debian package that has it.
#[track_caller]
pub fn tool(name: &str, package: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|directory| directory.join(name))
        .find(|candidate| candidate.is_file())
        .unwrap_or_else(|| panic!("`{name}` is missing\nhelp: install the package `{package}`"))
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("start {command:?}: {error}"));
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{complaint}", output.status);
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// The `LD_LIBRARY_PATH` of an unpacked server.
pub fn libraries() -> String {
    ["usr/lib", "lib"].map(|lib| format!("{UNPACKED}/{lib}/{ARCH}-linux-gnu")).join(":")
}

/// A file of Debian's packages, unpacked or installed.
pub fn packaged(file: &str) -> PathBuf {
    let found = [UNPACKED, "/"]
        .map(|root| Path::new(root).join(file))
        .into_iter()
        .find(|path| path.exists());
    found.unwrap_or_else(|| panic!("/{file} is missing\nhelp: run `cargo xtask test`"))
}
