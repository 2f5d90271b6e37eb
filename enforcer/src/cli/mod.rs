//! The command line. Each command has a file, with its flags and what it prints.

mod against;
mod allow;
mod apply;
mod broker;
mod check;
mod daemon;
mod detach;
mod explain;
mod manual;
mod operator;
mod presets;
mod quarantine;
mod redact;
mod reload;
mod report;
mod run;
mod schema;
mod status;
mod test;
mod trust;
mod verify;
mod wait;
mod watch;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};

use linux::cgroup::Root;
use linux::panics;
use linux::stderr::{self, Unread};
use loader::StateDir;
use tracing::info;

/// The status of a command that could not judge, where 1 is a judgement. A bad option has it too.
const UNUSABLE: u8 = 2;

/// Lets an AI agent reach its broker and nothing else, by a boundary in the kernel.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    places: Places,
}

/// Where an instance keeps its state, and which cgroups it can see.
#[derive(clap::Args)]
#[command(next_help_heading = "Instance")]
struct Places {
    /// Where maps and links are pinned, on a BPF file system
    #[arg(long, global = true, value_name = "DIR", env = "ENFORCER_STATE_DIR")]
    #[arg(default_value = "/sys/fs/bpf/enforcer")]
    state_dir: PathBuf,
    /// The cgroup v2 directory that paths start from [default: found in the mount table]
    #[arg(long, global = true, value_name = "DIR", env = "ENFORCER_CGROUP_ROOT")]
    cgroup_root: Option<PathBuf>,
}

impl Places {
    fn root(&self) -> Result<Root> {
        Root::find(self.cgroup_root.as_deref())
    }

    /// The root for a policy that is meant for the whole host.
    fn host_root(&self) -> Result<Root> {
        let root = self.root()?;
        ensure!(
            self.cgroup_root.is_some() || root.is_whole_tree(),
            "cannot see the host's cgroups: the cgroup v2 mount shows only this container's\n\
             help: mount the host's tree, and name it with --cgroup-root"
        );
        Ok(root)
    }

    fn state(&self) -> StateDir {
        StateDir::at(&self.state_dir)
    }
}

#[derive(clap::Args)]
struct Budget {
    /// Records a second for each workload, after repeats are folded. 0 lifts the limit
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    record_budget: u32,
}

#[derive(clap::Args)]
struct RecordFormat {
    /// How the sinks write records: `json`, or `ocsf` for events of OCSF 1.3.0
    #[arg(long, value_name = "FORMAT", default_value = "json")]
    format: audit::sink::Format,
}

#[derive(clap::Args)]
struct Ancestry {
    /// What records say of a process and of those that started it
    #[arg(long, value_name = "DETAIL", default_value = "full")]
    ancestry: Detail,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Detail {
    /// Programs, and arguments after the redactor
    Full,
    /// Programs alone. No argument is read
    NoArgs,
    /// Nothing. No tracepoint is attached
    Off,
}

impl Ancestry {
    /// `None` if it is off.
    fn with_args(&self) -> Option<bool> {
        (self.ancestry != Detail::Off).then_some(self.ancestry == Detail::Full)
    }
}

#[derive(Subcommand)]
enum Command {
    /// Run one command, confined
    Run(Box<run::Args>),
    /// Show what ./enforcer.toml opens, and let `run` use it until it changes
    Trust(trust::Args),
    /// List the presets, show one, or add one of your own
    Presets(presets::Args),
    /// Validate a policy
    Check(check::Args),
    /// Run the tests in a policy. Needs no privilege
    Test(test::Args),
    /// Show the verdict on destinations, and why, without sending anything
    Explain(explain::Args),
    /// Enforce a policy on the cgroups that it selects, and exit
    Apply(apply::Args),
    /// Enforce a policy, follow cgroups and the file, and export every decision
    Daemon(daemon::Args),
    /// Have the daemon or a run read its policy file again, and wait for the outcome
    Reload(reload::Args),
    /// Return once this process is covered. Needs no privilege
    Wait(wait::Args),
    /// Show what the kernel is enforcing now
    Status(status::Args),
    /// See each run and workload live, and allow, refuse or quarantine with a key
    Watch,
    /// Prove the enforcement from inside each workload, and list the ways around it
    Verify(verify::Args),
    /// Summarise audit logs, follow one, or draw a policy from them
    Report(report::Args),
    /// Let a live run or workload reach one more site
    Allow(allow::AllowArgs),
    /// Close a name to a live run or workload, and end its connections there
    Disallow(allow::DisallowArgs),
    /// Cut one workload off wholly
    Quarantine(quarantine::Args),
    /// End a quarantine
    Release(quarantine::Args),
    /// Remove enforcement. Nothing else does
    Detach(detach::Args),
    /// Serve as the broker: an HTTP proxy, a fetch service and named tools
    Broker(broker::Args),
    /// Serve a Kubernetes cluster: write each EgressPolicy's status, and publish the pods' address ranges
    Operator(operator::Args),
    /// Replace the secrets in an answer, from standard input to standard output
    Redact(redact::Args),
    /// Print the JSON Schema of the records, the policy or the broker's configuration
    Schema(schema::Args),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    Manual { directory: PathBuf },
    #[command(hide = true)]
    Worker(worker::Args),
}

pub fn main() -> ExitCode {
    let Cli { command, places } = Cli::parse();
    let failure = match &command {
        Command::Run(_) => crate::run::FAILED,
        Command::Test(_) => UNUSABLE,
        Command::Explain(args) if args.strict => UNUSABLE,
        Command::Report(args) if args.strict => UNUSABLE,
        _ => 1,
    };
    match command {
        Command::Run(_) | Command::Daemon(_) | Command::Broker(_) | Command::Operator(_) => {
            stderr::defer(Unread::Drop);
            panics::end_the_process();
        }
        // The controller reads what a worker prints, and never waits to pass it on.
        Command::Worker(_) => panics::end_the_process(),
        Command::Apply(_) | Command::Quarantine(_) | Command::Release(_) | Command::Detach(_) => {
            stderr::defer(Unread::Keep);
        }
        _ => {}
    }
    let result = match command {
        Command::Run(args) => run::run(*args, &places),
        Command::Trust(args) => trust::run(args),
        Command::Presets(args) => presets::run(args),
        Command::Check(args) => check::run(args),
        Command::Test(args) => test::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Apply(args) => apply::run(args, &places),
        Command::Daemon(args) => daemon::run(args, &places),
        Command::Reload(args) => reload::run(args, &places),
        Command::Worker(args) => worker::run(args),
        Command::Wait(args) => wait::run(args),
        Command::Status(args) => status::run(args, &places),
        Command::Watch => watch::run(&places),
        Command::Verify(args) => verify::run(args, &places),
        Command::Report(args) => report::run(args),
        Command::Allow(args) => allow::allow(args, &places),
        Command::Disallow(args) => allow::disallow(args, &places),
        Command::Quarantine(args) => quarantine::quarantine(args, &places),
        Command::Release(args) => quarantine::release(args, &places),
        Command::Detach(args) => detach::run(args, &places),
        Command::Operator(args) => stderr::start_writer().and_then(|()| operator::run(args)),
        Command::Broker(args) => stderr::start_writer().and_then(|()| broker::run(args)),
        Command::Redact(args) => redact::run(args),
        Command::Schema(args) => schema::run(args),
        Command::Completions { shell } => manual::completions(shell),
        Command::Manual { directory } => manual::pages(&directory),
    };
    let code = result.unwrap_or_else(|error| {
        info!("{error:#}{}", linux::diagnostics::limit_help(&error));
        ExitCode::from(failure)
    });
    stderr::flush();
    code
}

/// Parses `30`, `0.5` or `30s`.
fn seconds(text: &str) -> Result<std::time::Duration> {
    Ok(std::time::Duration::try_from_secs_f64(text.trim_end_matches('s').parse()?)?)
}
