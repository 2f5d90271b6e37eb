//! The project's build and test commands, run as `cargo xtask COMMAND`.
//!
//! Each command installs what it lacks, so that it works on a fresh Debian machine with Rust.

mod ebpf;
mod host;
mod toolchain;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Builds, checks and tests enforcer.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the checked-in eBPF object
    Ebpf {
        /// Write nothing, and fail unless the source gives the checked-in bytes
        #[arg(long)]
        check: bool,
    },
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    let sh = host::shell()?;
    match task {
        Task::Ebpf { check: false } => ebpf::rebuild(&sh),
        Task::Ebpf { check: true } => ebpf::check(&sh),
    }
}
