//! Runs the fuzz targets in `fuzz/`, one at a time, from the project's own samples.
//!
//! The parsers are safe Rust, so no sanitizer is built in, and any stable toolchain will do.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::host;
use crate::packages::{self, Purpose};

const CARGO_FUZZ: &str = "0.13.2";
/// Where the build, the corpora and the failing inputs are kept.
const OUTPUT: &str = "target/fuzz";
const RELEASE: &str = "enforcer/tests/release/0.1.0";

#[derive(clap::Args)]
pub struct Args {
    /// The targets to run [default: all]
    #[arg(value_name = "TARGET")]
    targets: Vec<Target>,
    /// How long to run each
    #[arg(long, value_name = "N", default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Target {
    PolicyFiles,
    HostRules,
    DnsPackets,
    DnsStreams,
    SockDiag,
    LogLines,
}

/// Runs every target that was asked for, and then fails if any found something.
pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    packages::provide(sh, Purpose::Fuzz)?;
    let cargo_fuzz = provide_cargo_fuzz(sh)?;
    let output = sh.create_dir(OUTPUT)?;
    let dictionary = output.join("dictionary");
    sh.write_file(&dictionary, schema_words(sh)?)?;

    let targets = if args.targets.is_empty() { Target::value_variants() } else { &args.targets };
    let mut failed = Vec::new();
    for &target in targets {
        let name = target.to_possible_value().context("a target has no name")?;
        let name = name.get_name();
        let corpus = sh.create_dir(output.join("corpus").join(name))?;
        for (number, seed) in seeds(sh, target, name)?.iter().enumerate() {
            sh.write_file(corpus.join(format!("seed-{number}")), seed)?;
        }
        let outcome = cmd!(sh, "{cargo_fuzz} fuzz run {name} {corpus} --target-dir {output}")
            .args(["--features=targets", "--sanitizer=none", "--codegen-units=16", "--"])
            .args(["-max_len=4096", "-timeout=60", "-print_final_stats=1", "-verbosity=0"])
            .arg("-print_funcs=0")
            .arg(format!("-max_total_time={}", args.seconds))
            .arg(format!("-dict={}", dictionary.display()))
            .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1")
            .env("CARGO_PROFILE_RELEASE_STRIP", "false")
            .run();
        failed.extend(outcome.err().map(|_| name.to_owned()));
    }
    ensure!(
        failed.is_empty(),
        "fuzzing failed for {}\nhelp: the cause is above, and any failing input is in fuzz/artifacts",
        failed.join(", ")
    );
    Ok(())
}

fn provide_cargo_fuzz(sh: &Shell) -> Result<PathBuf> {
    let root = host::cache()?.join(format!("cargo-fuzz-{CARGO_FUZZ}"));
    let program = root.join("bin/cargo-fuzz");
    if !program.exists() {
        eprintln!("Building cargo-fuzz {CARGO_FUZZ}, once.");
        cmd!(sh, "cargo install cargo-fuzz --locked --debug --version {CARGO_FUZZ} --root {root}")
            .env("CARGO_PROFILE_DEV_DEBUG", "0")
            .run()?;
    }
    Ok(program)
}

/// The keys and keywords of policies and records, in libFuzzer's format for a dictionary.
fn schema_words(sh: &Shell) -> Result<String> {
    let schemas = read_all(sh, "docs/schemas", "json")?.concat();
    let is_word = |text: &&str| {
        (2..32).contains(&text.len()) && text.chars().all(|c| c.is_ascii_lowercase() || c == '_')
    };
    let words: BTreeSet<_> = schemas.split('"').filter(is_word).collect();
    Ok(words.iter().map(|word| format!("\"{word}\"\n")).collect())
}

fn seeds(sh: &Shell, target: Target, name: &str) -> Result<Vec<Vec<u8>>> {
    let listed = || -> Result<Vec<String>> {
        let text = sh.read_file(format!("fuzz/seeds/{name}.txt"))?;
        Ok(text.lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect())
    };
    let texts = match target {
        Target::PolicyFiles => {
            let pages = read_all(sh, "docs", "md")?.concat();
            let shown = pages.split("```").filter_map(|block| block.strip_prefix("toml\n"));
            let mut policies: Vec<_> = shown.map(str::to_owned).collect();
            for folder in ["examples", "deploy", &format!("{RELEASE}/policies")] {
                policies.extend(read_all(sh, folder, "toml")?);
            }
            policies
        }
        Target::LogLines => {
            let logs = read_all(sh, format!("{RELEASE}/logs"), "jsonl")?.concat();
            let lines: Vec<_> = logs.split_inclusive('\n').collect();
            lines.chunks(1).chain(lines.chunks(6)).map(<[_]>::concat).collect()
        }
        Target::HostRules => listed()?.iter().map(|line| line.replacen(' ', "\n", 1)).collect(),
        Target::DnsPackets | Target::DnsStreams | Target::SockDiag => {
            return listed()?.iter().map(|line| from_hex(line)).collect();
        }
    };
    Ok(texts.into_iter().map(String::into_bytes).collect())
}

fn read_all(sh: &Shell, folder: impl AsRef<Path>, extension: &str) -> Result<Vec<String>> {
    let mut files = sh.read_dir(folder)?;
    files.retain(|file| file.extension().is_some_and(|found| found == extension));
    files.iter().map(|file| Ok(sh.read_file(file)?)).collect()
}

fn from_hex(line: &str) -> Result<Vec<u8>> {
    let byte = |digits| Ok(u8::from_str_radix(str::from_utf8(digits)?, 16)?);
    let bytes: Result<_> = line.as_bytes().chunks(2).map(byte).collect();
    bytes.with_context(|| format!("cannot read the seed {line}"))
}
