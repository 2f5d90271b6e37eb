//! `enforcer redact`: replaces the secrets in an answer, or verifies an answer's checksum.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use redact::{CHECKSUM_HEADER, Key, MAX_BYTES, Redactor};

use crate::control::policy_file;

/// Replacements can make an answer several times as long.
const MAX_VERIFIED_BYTES: usize = 16 * MAX_BYTES;

#[derive(clap::Args)]
pub struct Args {
    /// Also replace what this regular expression matches, or only its group named `secret`
    #[arg(long, value_name = "NAME=PATTERN", value_parser = named_pattern)]
    rule: Vec<(String, String)>,
    /// Turn off a rule, such as `email`, or the `refusal`
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    disable: Vec<String>,
    /// Sign the output with the key in this file, and print the checksum to standard error
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Replace nothing, and exit with 0 only if the input has this checksum
    #[arg(long, value_name = "HEX", requires = "key_file", conflicts_with_all = ["rule", "disable"])]
    verify: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let key = args.key_file.as_deref().map(key).transpose()?;
    if let (Some(checksum), Some(key)) = (&args.verify, &key) {
        let is_ours = key.verifies(&input(MAX_VERIFIED_BYTES)?, checksum);
        ensure!(
            is_ours,
            "the checksum does not match: the text has changed, or the key is another"
        );
        return Ok(ExitCode::SUCCESS);
    }

    let redactor = Redactor::new(&args.disable, args.rule)?;
    let answer = redactor.redact(redact::as_text(&input(MAX_BYTES)?)?);
    let mut out = io::stdout().lock();
    out.write_all(answer.text.as_bytes()).and_then(|()| out.flush())?;
    if let Some(key) = key {
        writeln!(io::stderr(), "{CHECKSUM_HEADER}: {}", key.sign(answer.text.as_bytes()))?;
    }
    Ok(if answer.withheld { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn named_pattern(text: &str) -> Result<(String, String)> {
    let (name, pattern) = text.split_once('=').context("write NAME=PATTERN")?;
    Ok((name.to_owned(), pattern.to_owned()))
}

fn key(file: &Path) -> Result<Key> {
    let read = || Key::new(&fs::read_to_string(file)?);
    read().with_context(|| format!("cannot use the key in {}", policy_file::name(file)))
}

fn input(most: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::stdin().take(most as u64 + 1).read_to_end(&mut bytes).context("cannot read the answer")?;
    ensure!(bytes.len() <= most, "the answer is larger than {} MiB", most >> 20);
    Ok(bytes)
}
