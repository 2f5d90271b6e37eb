//! Runs a job's tests to the end. When a test fails or its guest breaks down, the rest go on in a new guest.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, bail, ensure};

use super::guest::BOOTED;
use super::kernel::Kernel;
use super::machine::Machine;
use super::plan::{Progress, Step};
use crate::host;

/// Setting a cluster up takes minutes, and if that is what fails, it fails in every guest.
const MAX_GUESTS: usize = 4;

/// What is to be run on one kernel.
pub struct Job<'a> {
    pub name: String,
    pub kernel: &'a Kernel,
    /// For the tests to read from the kernel's command line.
    pub boot_option: String,
    pub steps: Vec<Step>,
    /// Each file or directory of the host, and its path below `/payload`.
    pub files: Vec<(PathBuf, String)>,
}

impl Job<'_> {
    /// Returns the names of the tests that passed, if none failed.
    pub fn run(&self, root_disk: &Path) -> Result<Vec<String>> {
        let (sh, started) = (host::shell()?, Instant::now());
        let directory = sh.current_dir().join("target/vm").join(self.name.replace([' ', '/'], "-"));
        sh.remove_path(&directory)?;
        run_in_guests(self.steps.clone(), |number, steps, read| {
            let directory = directory.join(format!("guest-{number}"));
            Machine::prepare(&sh, self, steps, root_disk, directory)?.run(|line| {
                println!("[{}, {:3} s] {line}", self.name, started.elapsed().as_secs());
                read(line);
            })
        })
    }
}

/// `boot` gets a guest's number and its steps, and passes on each line that the guest prints.
fn run_in_guests(
    steps: Vec<Step>,
    mut boot: impl FnMut(usize, &[Step], &mut dyn FnMut(&str)) -> Result<()>,
) -> Result<Vec<String>> {
    let (mut progress, mut problems) = (Progress::new(steps), Vec::new());
    for number in 1..=MAX_GUESTS {
        let (steps, mut has_booted) = (progress.remaining.clone(), false);
        if steps.is_empty() {
            break;
        }
        let ending = boot(number, &steps, &mut |line| {
            has_booted |= line == BOOTED;
            progress.read(line);
        });
        if let Err(error) = ending {
            problems.push(format!("{error:#}"));
            if !has_booted {
                break;
            }
            let running = progress.abandon_running();
            problems.extend(running.iter().map(|test| format!("cut short by that: {test}")));
        }
    }
    let Progress { remaining, passed, failed } = progress;
    problems.extend(failed.iter().map(|test| format!("FAILED: {test}")));
    let remaining = remaining.iter().flat_map(|step| &step.tests);
    problems.extend(remaining.map(|test| format!("NOT RUN: {test}")));
    if !problems.is_empty() {
        bail!("{} tests passed, but:\n{}", passed.len(), problems.join("\n"));
    }
    ensure!(!passed.is_empty(), "no test was run");
    Ok(passed)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In these guests, a test does what its name begins with.
    fn outcome(plan: &[&str]) -> (usize, Result<Vec<String>, String>) {
        let mut guests = 0;
        let steps = plan.iter().map(|line| Step::parse(line)).collect();
        let outcome = run_in_guests(steps, |number, steps, read| {
            guests = number;
            read(BOOTED);
            for step in steps {
                for test in &step.tests {
                    ensure!(!test.starts_with("panic"), "a panic");
                    let result = if test.starts_with("fail") { "FAILED" } else { "ok" };
                    read(&format!("test {test} ... {result}"));
                }
                if step.tests.iter().any(|test| test.starts_with("fail")) {
                    break;
                }
            }
            Ok(())
        });
        (guests, outcome.map_err(|error| error.to_string()))
    }

    #[test]
    fn the_tests_after_a_failure_or_a_panic_run_in_a_new_guest() {
        assert_eq!(outcome(&["p a", "p b"]), (1, Ok(vec!["a".into(), "b".into()])));
        let said = "3 tests passed, but:\na panic\ncut short by that: panic\nFAILED: fail";
        assert_eq!(outcome(&["p fail a", "p b", "p panic", "p c"]), (3, Err(said.into())));
    }

    #[test]
    fn a_test_that_did_not_run_never_passes() {
        assert_eq!(outcome(&["p"]), (0, Err("no test was run".into())));
        let (guests, outcome) = outcome(&["p fail1", "p fail2", "p fail3", "p fail4", "p a"]);
        assert!(guests == MAX_GUESTS && outcome.unwrap_err().ends_with("fail4\nNOT RUN: a"));
        let unbootable = run_in_guests(vec![Step::parse("p a")], |_, _, _| bail!("no kernel"));
        assert!(unbootable.unwrap_err().to_string().ends_with("no kernel\nNOT RUN: a"));
    }
}
