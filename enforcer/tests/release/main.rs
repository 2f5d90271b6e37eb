//! Holds today's binary to the last release: its files open whole and mean the same, and its
//! commands, flags and fields are all still there. Nothing here needs root.
//!
//! The release's own binary wrote `logs`, `printed` and `schemas`. They are never edited or made
//! again. With that binary's directory in `ENFORCER_TEST_BINARIES`, all but `suggestions` pass too.
#![cfg(test)]

mod broker;
mod files;
mod interface;
mod schemas;
mod suggestions;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const RELEASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/release/0.1.0");

/// A command line, split at spaces, and what it gave.
struct Call {
    arguments: String,
    stdout: String,
    status: i32,
}

impl Call {
    fn today(arguments: &str) -> Self {
        let output = enforcer(arguments).output().unwrap();
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        let stdout = String::from_utf8(output.stdout).unwrap();
        Self { arguments: arguments.into(), stdout, status: output.status.code().unwrap() }
    }
}

fn enforcer(arguments: &str) -> Command {
    let chosen = env::var_os("ENFORCER_TEST_BINARIES").map(|it| Path::new(&it).join("enforcer"));
    let mut command = Command::new(chosen.unwrap_or(env!("CARGO_BIN_EXE_enforcer").into()));
    command.args(arguments.split(' ')).current_dir(RELEASE).env_clear();
    command
}

fn read(file: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(RELEASE).join(file)).unwrap()
}

/// The files of one kind, from the release's directory.
fn listed(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(RELEASE).join(folder)).unwrap();
    let files = entries.map(|entry| Path::new(folder).join(entry.unwrap().file_name()));
    let files: Vec<_> = files.filter(|file| file.extension() == Some(extension.as_ref())).collect();
    assert!(!files.is_empty(), "{folder} is empty");
    files
}

/// Each call of a transcript in `printed`, beside the same call today, which must end alike.
///
/// A transcript has `$ enforcer ARGUMENTS`, the output, and `? STATUS`, for each call.
fn then_and_now(transcript: &str) -> Vec<(Call, Call)> {
    let text = read(format!("printed/{transcript}.txt"));
    let pair = |entry: &str| {
        let (arguments, rest) = entry.split_once('\n').unwrap();
        let (stdout, status) = rest.trim_end().rsplit_once("? ").unwrap();
        let (stdout, status) = (stdout.into(), status.parse().unwrap());
        let now = Call::today(arguments);
        assert_eq!(now.status, status, "the status of `{arguments}`");
        (Call { arguments: arguments.into(), stdout, status }, now)
    };
    let pairs: Vec<_> = text.split("$ enforcer ").skip(1).map(pair).collect();
    assert!(!pairs.is_empty());
    pairs
}
