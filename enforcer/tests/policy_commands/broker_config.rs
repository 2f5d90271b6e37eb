//! `broker --check`: its errors are underlined, and it asks who could have changed the file.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use crate::{Output, enforcer};

const VALID: &str = "version = 1\n[tenants.agents]\n";

/// Checks a file of the test's own user that has this text and mode, in a directory of that mode.
fn check(text: &str, file_mode: u32, directory_mode: u32) -> Output {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("broker.toml");
    fs::write(&file, text).unwrap();
    let chmod =
        |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    chmod(&file, file_mode);
    chmod(directory.path(), directory_mode);
    enforcer(&format!("broker --check --config {}", file.display()), "")
}

#[test]
fn a_mistake_is_underlined_under_the_files_name_and_the_password_is_hidden() {
    let text = "version = 1\nupstream = 'https://me:hunter2@proxy.example'\n[tenants.agents]\n";
    let Output { status, stderr, .. } = check(text, 0o644, 0o755);
    assert_eq!(status, 1);
    assert!(stderr.contains("broker.toml:2:12\n") && stderr.contains("^^^^"), "{stderr}");
    assert!(!stderr.contains("hunter2"), "{stderr}");
}

#[test]
fn the_parsers_warnings_are_shown() {
    let output = check(&VALID.replace('[', "internal_networks = ['::/0']\n["), 0o644, 0o755);
    assert!(output.status == 0 && output.stderr.contains("broker.toml:2:22\n"), "{output:?}");
}

#[test]
fn a_file_that_any_user_could_change_is_refused() {
    for (file_mode, directory_mode) in [(0o666, 0o755), (0o644, 0o777), (0o666, 0o1777)] {
        let output = check(VALID, file_mode, directory_mode);
        assert_eq!(output.status, 1, "{output:?}");
        assert!(output.stderr.contains("is writable by everyone\nhelp: "), "{output:?}");
    }
}

#[test]
fn the_users_own_file_and_a_pipe_pass_in_silence() {
    let piped = enforcer("broker --check --config /dev/stdin", VALID);
    for output in [check(VALID, 0o644, 0o755), check(VALID, 0o600, 0o1777), piped] {
        assert_eq!((output.status, &*output.stderr), (0, ""));
    }
}

#[test]
fn a_file_that_an_acl_lets_another_user_change_is_used_with_a_warning() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("broker.toml");
    fs::write(&file, VALID).unwrap();
    // The version, then a tag, permissions and id for the owner, a user, the group, mask and other.
    let entries = [(1_u32, 6, 0), (2, 6, 61_234), (4, 4, 0), (0x10, 6, 0), (0x20, 4, 0)];
    let words = entries.into_iter().flat_map(|(tag, access, id)| [tag | access << 16, id]);
    let acl: Vec<u8> = [2].into_iter().chain(words).flat_map(u32::to_le_bytes).collect();
    xattr::set(&file, "system.posix_acl_access", &acl).unwrap();
    let output = enforcer(&format!("broker --check --config {}", file.display()), "");
    assert!(output.status == 0 && output.stderr.contains("could change it"), "{output:?}");
}
