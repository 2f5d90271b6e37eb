//! Runs the privileged tests in virtual machines: the lab's on each kernel, and those that need
//! systemd and container engines.

mod cases;
pub mod guest;
mod image;
mod kernel;
pub mod kubernetes;
mod machine;

use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Result, anyhow, bail};
use xshell::Shell;

use self::kernel::Kernel;
use self::machine::{Job, Machine};
use crate::package;
use crate::packages::{self, Purpose};
use crate::workspace::Built;

#[derive(clap::Args)]
pub struct Args {
    /// 6.1, 6.12, a kernel's .deb, or a directory with boot/ and lib/modules/ [default: 6.1 and 6.12]
    #[arg(long)]
    kernel: Vec<String>,
    /// Run only this suite
    #[arg(long)]
    suite: Option<Suite>,
    /// Of the lab's tests, run only those of the table's cases, and share the host's between the kernels
    #[arg(long, conflicts_with_all = ["kernel", "suite"])]
    cases: bool,
    /// Fail if the table in docs/kernels.md is out of date, instead of rewriting it
    #[arg(long, conflicts_with_all = ["kernel", "suite", "filters"])]
    check: bool,
    /// Run only the tests whose names contain one of these
    #[arg(value_name = "FILTER", requires = "suite")]
    filters: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Suite {
    /// The tests of `cargo xtask test` that need root
    Lab,
    /// The package under systemd, Docker and Podman
    Host,
}

impl Args {
    /// The programs for the kernel at this place in the list. See [`guest::PLAN`].
    fn plan(&self, place: usize) -> Vec<String> {
        let (mut lab, mut host) = (self.filters.join(" "), self.filters.join(" "));
        if self.cases {
            let cases =
                ['s', 'l', 'd'].map(|kind| (1..=9).map(move |digit| format!("::{kind}{digit} ")));
            lab = cases.into_iter().flatten().collect();
            host = ["containers:: reboot::", "systemd::"][place % 2].to_owned();
        }
        let all = [
            // Two at a time, since they often wait.
            (Suite::Lab, format!("kernel --test-threads=2 {lab}")),
            (Suite::Host, format!("host --test-threads=1 --skip=reboot:: {host}")),
            // A reboot starts its program again, so that test gets a line of its own.
            (Suite::Host, format!("host --skip=systemd:: --skip=containers:: {host}")),
        ];
        let wanted =
            all.into_iter().filter(|(suite, _)| self.suite.is_none_or(|only| only == *suite));
        wanted.map(|(_, line)| line).collect()
    }
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    packages::provide(sh, Purpose::Vm)?;
    let supported = kernel::DEBIAN.map(|(name, _)| name.to_owned());
    let names = if args.kernel.is_empty() { &supported[..] } else { &args.kernel };
    let kernels: Vec<_> = names.iter().map(|it| Kernel::provide(sh, it)).collect::<Result<_>>()?;
    let root_disk = image::provide(sh)?;
    let built = Built::everything(sh)?;
    let mut files = programs(&built, &["kernel", "host"])?;
    files.push((package::build(sh, &built)?, "dist".into()));

    let jobs = kernels.iter().enumerate().map(|(place, kernel)| Job {
        name: kernel.release.clone(),
        kernel,
        plan: args.plan(place),
        boot_option: String::new(),
        files: files.clone(),
    });
    let outputs = boot(sh, &root_disk, &jobs.collect::<Vec<_>>())?;
    if args.kernel.is_empty() && args.suite.is_none() {
        let columns: Vec<_> = names.iter().map(String::as_str).zip(outputs).collect();
        cases::publish(sh, &columns, args.check)?;
    }
    Ok(())
}

/// What every guest needs in `/payload/bin`, and these test programs.
fn programs(built: &Built, tests: &[&str]) -> Result<Vec<(PathBuf, String)>> {
    let binaries = ["enforcer", "probe", "xtask"].map(|name| (built.binary(name), name));
    let all = binaries.into_iter().chain(tests.iter().map(|&name| (built.test(name), name)));
    all.map(|(path, name)| Ok((path?, format!("bin/{name}")))).collect()
}

/// Runs the jobs side by side, and gives the output of each if all passed.
fn boot(sh: &Shell, root_disk: &Path, jobs: &[Job<'_>]) -> Result<Vec<Vec<String>>> {
    let processors = (thread::available_parallelism()?.get() / jobs.len()).clamp(1, 4);
    let prepare = |job| Machine::prepare(sh, job, root_disk, processors);
    let machines: Vec<_> = jobs.iter().map(prepare).collect::<Result<_>>()?;
    let guests = machines.into_iter().map(|mut machine| thread::spawn(move || machine.run()));
    let (mut outputs, mut failures) = (Vec::new(), Vec::new());
    for (job, guest) in jobs.iter().zip(guests.collect::<Vec<_>>()) {
        match guest.join().unwrap_or_else(|_| Err(anyhow!("{} panicked", job.name))) {
            Ok(output) => {
                let count: usize = output.iter().filter_map(|line| cases::total(line)).sum();
                println!("{}: {count} tests passed", job.name);
                outputs.push(output);
            }
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    if !failures.is_empty() {
        bail!("{}", failures.join("; "));
    }
    Ok(outputs)
}
