//! File tools, through the broker. The `broker` crate's own tests take each of their guards alone.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use enforcer_tests::broker::Broker;
use enforcer_tests::{Lab, succeed};
use serde_json::json;

use crate::support::gist;

const TOOLS: &str = "limits.bytes = 100
[tenants.one.tools]
read = { file = 'read', allowed_paths = ['work'], blocked_paths = ['.env', '*.pem', '/run/lab/work/a/**/c'] }
write = { file = 'write', allowed_paths = ['work'], blocked_paths = ['./.git'] }";

fn furnished() -> Lab {
    let lab = Lab::new();
    let script = "mkdir -p work/.git work/a/b work2; cd work; echo plain > notes; mkfifo fifo
        for it in .env KEY.PEM a/b/c ../work2/notes; do echo secret > $it; done; ln ../work2/notes hard
        head -c 101 /dev/zero | tr '\\0' a > large; printf 'a\\0' > binary";
    succeed(lab.command("sh").args(["-ec", script]).current_dir(lab.directory()));
    for (link, to) in
        [("out", "../work2"), ("near", ".env"), ("git", ".git"), ("dangling", "../work2/new")]
    {
        symlink(to, lab.directory().join("work").join(link)).unwrap();
    }
    lab
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_read_stays_in_its_folder_and_every_call_is_recorded() {
    let lab = furnished();
    let broker = Broker::start(&lab, TOOLS);
    let cases = [
        ("notes", "plain\n"),
        ("/run/lab/work/a/../notes", "plain\n"),
        ("../work2/notes", "path_not_allowed"),
        ("/run/lab/work2/notes", "path_not_allowed"),
        ("out/notes", "path_not_allowed"),
        (".env", "path_blocked"),
        ("near", "path_blocked"),
        ("KEY.PEM", "path_blocked"),
        ("a/b/c", "path_blocked"),
        ("hard", "hard_link"),
        ("fifo", "special_file"),
        ("a", "special_file"),
        ("large", "too_large"),
        ("binary", "content_type"),
        ("notes\0", "bad_argument"),
        ("absent", "not_found"),
    ];
    for (path, expected) in cases {
        assert_eq!(gist(&broker.call("/tools/read", json!({ "path": path }))), expected, "{path}");
    }
    let records = broker.stop();
    assert_eq!(records.0.len(), cases.len());
    for (record, (path, result)) in records.0.iter().zip(cases) {
        let (verdict, reason) = match result {
            "plain\n" => ("allow", "allow_rule"),
            "not_found" => ("allow", result),
            _ => ("deny", result),
        };
        let fields = ["method", "path", "verdict", "reason"].map(|it| record.text(it).unwrap());
        assert_eq!(fields, ["READ", path, verdict, reason]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_write_stays_in_its_folder_and_goes_through_no_link() {
    let lab = furnished();
    let (broker, work) = (Broker::start(&lab, TOOLS), lab.directory().join("work"));
    let write = |path| broker.call("/tools/write", json!({ "path": path, "content": "new" }));
    let cases = [
        ("../work2/new", "path_not_allowed"),
        ("out/new", "path_not_allowed"),
        ("dangling", "special_file"),
        ("hard", "hard_link"),
        ("fifo", "special_file"),
        ("git/config", "path_blocked"),
        ("absent/new", "not_found"),
        ("new/", "special_file"),
    ];
    for (path, expected) in cases {
        assert_eq!(gist(&write(path)), expected, "{path}");
    }
    assert_eq!(gist(&broker.call("/tools/write", json!({ "path": "notes" }))), "bad_argument");
    assert_eq!(fs::read_to_string(work.join("../work2/notes")).unwrap(), "secret\n");
    assert!(!work.join("../work2/new").exists() && !work.join(".git/config").exists());

    fs::set_permissions(work.join("notes"), Permissions::from_mode(0o4750)).unwrap();
    for path in ["notes", "a/new"] {
        assert_eq!(write(path)["bytes"], 3);
        assert_eq!(fs::read_to_string(work.join(path)).unwrap(), "new");
    }
    assert_eq!(work.join("notes").metadata().unwrap().mode() & 0o7777, 0o750);
}
