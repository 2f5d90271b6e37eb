//! The command line. Each command has a file, with its flags and what it prints.

mod check;
mod explain;
mod run;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::cgroup::Root;
use crate::text::say;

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
}

#[derive(Subcommand)]
enum Command {
    /// Run one command, confined
    Run(run::Args),
    /// Validate a policy
    Check(check::Args),
    /// Show the verdict on destinations, and why, without sending anything
    Explain(explain::Args),
}

pub fn main() -> ExitCode {
    let Cli { command, places } = Cli::parse();
    let failure = if matches!(command, Command::Run(_)) { run::FAILED } else { 1 };
    let result = match command {
        Command::Run(args) => run::run(args, &places),
        Command::Check(args) => check::run(args),
        Command::Explain(args) => explain::run(args),
    };
    result.unwrap_or_else(|error| {
        say!("{error:#}");
        ExitCode::from(failure)
    })
}
