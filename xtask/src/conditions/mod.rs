//! Inverts each condition of the kernel programs in turn, and looks for a test that notices.
//!
//! The programs are built in a copy of the source. The tests run a debug build that reads its object
//! from a file, so nothing else is built again.

mod find;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use xshell::{Shell, cmd};

use crate::ebpf;
use crate::packages::{self, Purpose};
use crate::root::Root;
use crate::toolchain::Toolchain;
use crate::workspace::Built;

/// The files that take part in a verdict. The rest of the programs counts, reports and copies packets.
const SOURCES: [&str; 14] = [
    "enforcer-ebpf/src/attempt.rs",
    "enforcer-ebpf/src/backstop/cache.rs",
    "enforcer-ebpf/src/backstop/mod.rs",
    "enforcer-ebpf/src/backstop/rejudge.rs",
    "enforcer-ebpf/src/judge.rs",
    "enforcer-ebpf/src/packet.rs",
    "enforcer-ebpf/src/scope.rs",
    "enforcer-ebpf/src/socket.rs",
    "enforcer-ebpf/src/subject.rs",
    "enforcer-common/src/address.rs",
    "enforcer-common/src/codes.rs",
    "enforcer-common/src/flow.rs",
    "enforcer-common/src/state.rs",
    "enforcer-common/src/verdict.rs",
];
/// The starts of the names of the tests to try. Those that notice most for their time come first.
const TESTS: [&str; 26] = [
    "sockets::udp::",
    "sockets::own_loopback::",
    "sockets::inbound::",
    "sockets::cached_state::",
    "sockets::source_routes::",
    "sockets::rewrites::",
    "sockets::types::",
    "verify::gate::",
    "sockets::tcp::",
    "revocation::quarantine::",
    "verdicts::fast_paths::",
    "dns::transport::",
    "verify::proofs::a_proof",
    "verify::proofs::verify_proves",
    "verdicts::host_addresses::",
    "revocation::flows::",
    "sockets::address_forms::",
    "audit::recording::",
    "sockets::needs_mptcp::",
    "verdicts::rules::",
    "verdicts::missing_table::",
    "model::",
    "limits::full_maps::a_rewritten",
    "dns::names::a_name_for_loopback",
    "dns::names::one_workloads_answers",
    "verdicts::agreement::",
];

#[derive(clap::Args)]
pub struct Args {
    /// Invert only the conditions whose `FILE:LINE:` contains one of these
    #[arg(value_name = "PLACE")]
    places: Vec<String>,
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    packages::provide(sh, Purpose::Test)?;
    let (work, toolchain) = (sh.create_dir("target/conditions")?, Toolchain::pinned(sh)?);
    let (copy, object) = (work.join("source"), work.join("object"));
    let mut suite = Suite::build(sh, &work, &object)?;
    for file in cmd!(sh, "git ls-files").read()?.lines() {
        sh.write_file(copy.join(file), sh.read_binary_file(file)?)?;
    }
    let _inside = sh.push_dir(&copy);
    let build = || anyhow::Ok(sh.write_file(&object, ebpf::build(sh, &toolchain, "programs")?)?);
    build()?;
    if let Some((_, output)) = suite.first_failure()? {
        bail!("a test fails with nothing inverted:\n{output}");
    }

    let (mut noticed, mut refused, mut missed) = (0, 0, Vec::new());
    for file in SOURCES {
        let source = sh.read_file(file)?;
        for condition in find::conditions(&source)? {
            let place = format!("{file}:{}: {}", condition.line, condition.text(&source));
            if !args.places.is_empty() && !args.places.iter().any(|filter| place.contains(filter)) {
                continue;
            }
            sh.write_file(file, condition.inverted_in(&source))?;
            build()?;
            match suite.first_failure()?.map(|(failure, _)| failure) {
                Some(Failure::Test(test)) => {
                    println!("noticed  {place}  by {test}");
                    noticed += 1;
                }
                Some(Failure::Verifier) => {
                    println!("refused  {place}  by the verifier");
                    refused += 1;
                }
                None => {
                    println!("MISSED   {place}");
                    missed.push(place);
                }
            }
        }
        sh.write_file(file, source)?;
    }
    println!(
        "{noticed} noticed by a test, {refused} refused by the verifier, {} missed",
        missed.len()
    );
    ensure!(missed.is_empty(), "no test notices these:\n{}", missed.join("\n"));
    Ok(())
}

enum Failure {
    Test(String),
    Verifier,
}

struct Suite<'a> {
    root: Root<'a>,
    program: PathBuf,
    tests: Vec<String>,
}

impl<'a> Suite<'a> {
    fn build(sh: &'a Shell, work: &Path, object: &Path) -> Result<Self> {
        let built = {
            let _object = sh.push_env("ENFORCER_BUILD_OBJECT_FILE", object);
            let _impatient = sh.push_env("ENFORCER_BUILD_IMPATIENT", "1");
            Built::debug_lab(sh)?
        };
        // Set aside, since the next ordinary build replaces them.
        for (from, name) in [
            (built.binary("enforcer")?, "enforcer"),
            (built.binary("probe")?, "probe"),
            (built.test("kernel")?, "kernel"),
        ] {
            sh.copy_file(from, work.join(name))?;
        }
        let program = work.join("kernel");
        let listed = cmd!(sh, "{program} --ignored --list --format=terse").read()?;
        let tests = in_order(listed.lines().filter_map(|line| line.strip_suffix(": test")))?;
        let root = Root::in_order_to(sh, "run the tests that need the kernel")?
            .with("ENFORCER_TEST_SCALE", 25);
        Ok(Self { root, program, tests })
    }

    /// With what the test printed.
    fn first_failure(&mut self) -> Result<Option<(Failure, String)>> {
        for index in 0..self.tests.len() {
            let arguments = ["--ignored", "--exact", &self.tests[index]].map(str::to_owned);
            let Some(output) = self.root.failure(&self.program, &arguments)? else {
                continue;
            };
            if output.contains("cannot load the eBPF program") {
                return Ok(Some((Failure::Verifier, output)));
            }
            // These tests give up early, so a busy machine can fail one by chance.
            if self.root.failure(&self.program, &arguments)?.is_none() {
                eprintln!(
                    "{} failed only once, so it does not count:\n{output}",
                    self.tests[index]
                );
                continue;
            }
            // The next condition is a neighbour of this one, so the same test is the best guess.
            self.tests[..=index].rotate_right(1);
            return Ok(Some((Failure::Test(self.tests[0].clone()), output)));
        }
        Ok(None)
    }
}

/// Picks the tests that `TESTS` names, taking one from each entry in turn, since the tests of one
/// module notice much the same mutations.
fn in_order<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Result<Vec<String>> {
    let mut tests = Vec::new();
    for start in TESTS {
        let before = tests.len();
        tests.extend(names.clone().filter(|name| name.starts_with(start)).enumerate());
        ensure!(tests.len() > before, "no test starts with `{start}`\nhelp: update {}", file!());
    }
    tests.sort_by_key(|(turn, _)| *turn);
    Ok(tests.into_iter().map(|(_, name)| name.to_owned()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{host, sources};

    #[test]
    fn every_listed_test_and_source_exists() {
        let sh = host::shell().unwrap();
        let tests = sources::tests_of(&sh, "kernel").unwrap();
        in_order(tests.iter().map(String::as_str)).unwrap();
        assert!(in_order(["sockets::udp::a"].into_iter()).is_err());
        for file in SOURCES {
            assert!(sh.path_exists(file), "{file} has moved");
        }
    }
}
