//! `enforcer redact`, through the real binary.
#![cfg(test)]

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

/// The exit code, standard output and standard error. Each piece of the input is a read of its own.
fn redact(arguments: &[&str], pieces: &[&[u8]]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_enforcer"));
    command.arg("redact").args(arguments);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    for piece in pieces {
        // It may have refused already.
        let _ = child.stdin.as_mut().unwrap().write_all(piece);
        thread::sleep(Duration::from_millis(if pieces.len() > 1 { 100 } else { 0 }));
    }
    let output = child.wait_with_output().unwrap();
    let [out, said] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code().unwrap(), out, said)
}

#[test]
fn a_secret_and_a_character_may_be_split_across_reads() {
    let text = "邮箱ann@example.com，CASE-7，10.0.0.5\r\n".as_bytes();
    let options = ["--rule", "case=CASE-[0-9]+", "--disable", "private_address,phone"];
    let clean = "邮箱[REDACTED:email]，[REDACTED:case]，10.0.0.5\r\n";
    assert_eq!(
        redact(&options, &[&text[..1], &text[1..12], &text[12..]]),
        (0, clean.into(), "".into())
    );
}

#[test]
fn a_changed_body_or_checksum_fails_verification() {
    let key = tempfile::NamedTempFile::new().unwrap();
    fs::write(&key, "0123456789abcdef\n").unwrap();
    let key = key.path().to_str().unwrap();
    let (_, body, said) = redact(&["--key-file", key], &[b"ask ann@example.com\n"]);
    let checksum = said.strip_prefix("X-Sanitize-Checksum: ").unwrap().trim();
    let verify = |body: &str, checksum| {
        redact(&["--key-file", key, "--verify", checksum], &[body.as_bytes()]).0
    };
    assert_eq!(verify(&body, checksum), 0);
    assert_eq!(verify(body.trim(), checksum), 1);
    for wrong in ["", &checksum[..62], "zz"] {
        assert_eq!(verify(&body, wrong), 1, "{wrong}");
    }
    assert_eq!(redact(&["--verify", checksum], &[body.as_bytes()]).0, 2);
}

#[test]
fn what_cannot_be_judged_is_refused_with_its_cause_and_none_of_it_passes() {
    let large = vec![b'a'; (16 << 20) + 1];
    let cases: [(&[&str], &[u8], &str); 4] = [
        (&[], b"\xff\xfea\0", "not UTF-8"),
        (&[], &large, "larger than 16 MiB"),
        (&["--key-file", "/dev/null"], b"text", "under 16 characters"),
        (&["--rule", "own=("], b"text", "unclosed group"),
    ];
    for (options, input, cause) in cases {
        let (code, out, said) = redact(options, &[input]);
        assert!(code == 1 && out.is_empty() && said.contains(cause), "{said}");
    }
    let (code, out, _) = redact(&[], &["q7ZpW2xLk9RvT4bNc8YmH3sJd6FgA1eU ".repeat(5).as_bytes()]);
    assert!(code == 1 && out.starts_with("This answer was withheld"), "{out}");
}
