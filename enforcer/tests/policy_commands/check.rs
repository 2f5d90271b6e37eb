//! `enforcer check`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::enforcer;

#[test]
fn a_valid_policy_is_summarised() {
    let expected = "\
examples/agents-and-broker.toml is valid: 2 profiles, 0 warnings

profile agent
  children of  /agents.slice
  brokers      127.0.0.1:3128
  also         replies on accepted connections

profile broker
  cgroups      /brokers.slice
  resolvers    10.0.0.2:53
  allow        public:80,443/tcp
  also         replies on accepted connections
";
    for command in ["check", "check --policy"] {
        let output = enforcer(&format!("{command} examples/agents-and-broker.toml"), "");
        assert_eq!((output.status, output.stdout.as_str()), (0, expected));
    }
}

#[test]
fn every_mistake_is_placed_and_the_status_is_one() {
    let output =
        enforcer("check /dev/stdin", "version = 1\n[profiles.a]\nalow = []\ndeny = ['10.1']");
    assert_eq!((output.status, output.stdout.as_str()), (1, ""));
    for part in ["/dev/stdin:3:1", "/dev/stdin:4:9", "has 2 mistakes"] {
        assert!(output.stderr.contains(part), "{output:?}");
    }
}

#[test]
fn a_warning_does_not_fail_the_check() {
    let output = enforcer("check /dev/stdin", "version = 1\n[profiles.a]\nmode = 'audit'");
    assert_eq!(output.status, 0);
    assert!(output.stderr.starts_with("warning: in audit mode"), "{output:?}");
}

#[test]
fn a_table_too_large_for_the_kernel_fails_the_check() {
    let ports: String = (1..20_000).step_by(2).map(|port| format!("{port},")).collect();
    let inner: String =
        (1..100).map(|n| format!("{{to='1.0.0.{n}',label='{n}',ports=2}},")).collect();
    let policy = format!("version=1\nprofiles.a.allow=[{{to='public',ports=[{ports}]}},{inner}]");
    let output = enforcer("check /dev/stdin", &policy);
    assert!(output.status == 1 && output.stderr.contains("port entries"), "{output:?}");
}

#[test]
fn what_is_not_a_policy_file_is_refused_with_the_cause() {
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(1 << 36).unwrap();
    for (path, cause) in [
        ("/dev/zero", "not a regular file"),
        ("examples", "not a regular file"),
        ("absent.toml", "No such file"),
        (huge.path().to_str().unwrap(), "larger than 16 MiB"),
    ] {
        let output = enforcer(&format!("check {path}"), "");
        assert!(output.status == 1 && output.stderr.contains(cause), "{output:?}");
    }
}

#[test]
fn a_file_that_others_could_change_gets_a_note() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "version = 1\n[profiles.a]").unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o666)).unwrap();
    let output = enforcer(&format!("check {}", file.path().display()), "");
    assert!(output.status == 0 && output.stderr.contains("sudo install -D -m 644"), "{output:?}");
}

#[test]
fn a_login_in_a_file_that_every_user_can_read_gets_a_warning() {
    let file = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    for (login, mode, warns) in
        [("a:hunter2@", 0o644, true), ("a:hunter2@", 0o640, false), ("", 0o644, false)]
    {
        let policy =
            format!("version = 1\nbroker.upstream = 'http://{login}p.example'\n[profiles.a]");
        fs::write(&file, policy).unwrap();
        fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
        let output = enforcer(&format!("check {}", file.path().display()), "");
        assert_eq!(output.stderr.contains("every user can read"), warns, "{output:?}");
        assert!(output.status == 0 && !output.stderr.contains("hunter2"), "{output:?}");
    }
}
