//! Programs in the caller's home, which is often closed to the client's account.
//!
//! These functions change the mounts of the calling thread, which must be in a lab.

use std::env;
use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount};

const NONE: Option<&str> = None;

/// Something that `cargo xtask` has installed in its cache.
pub fn cached(name: &str) -> PathBuf {
    let cache = env::var_os("ENFORCER_TEST_CACHE").map(PathBuf::from);
    let cache = cache.filter(|cache| cache.join(name).exists());
    let cache =
        cache.unwrap_or_else(|| panic!("{name} is missing\nhelp: run `cargo xtask clients`"));
    expose(&cache);
    cache.join(name)
}

/// The Rust toolchain that built this test.
pub fn toolchain() -> &'static Path {
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).expect("cargo to be in a `bin`");
    expose(toolchain);
    toolchain
}

/// Covers the first closed directory on the way to `directory` with one that holds nothing else. The
/// path has to stay the same, because conda writes it into the programs that it installs.
fn expose(directory: &Path) {
    let is_closed = |path: &&Path| {
        fs::metadata(path).expect("read a directory's mode").permissions().mode() & 0o001 == 0
    };
    let Some(closed) = directory.ancestors().skip(1).filter(is_closed).last() else { return };
    let original = File::open(directory).expect("open a directory");
    mount(Some("tmpfs"), closed, Some("tmpfs"), MsFlags::empty(), NONE).expect("mount a tmpfs");
    fs::create_dir_all(directory).expect("make a mount point");
    for made in directory.ancestors().take_while(|path| path.starts_with(closed)) {
        fs::set_permissions(made, Permissions::from_mode(0o755)).expect("set a directory's mode");
    }
    let source = format!("/proc/self/fd/{}", original.as_raw_fd());
    mount(Some(source.as_str()), directory, NONE, MsFlags::MS_BIND, NONE)
        .expect("bind a directory");
}
