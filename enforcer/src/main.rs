//! The `enforcer` command.

mod audit;
mod cgroup;
mod cli;
mod enclosure;
mod host;
mod kernel;
mod policy_file;
mod sandbox;
mod text;

fn main() -> std::process::ExitCode {
    cli::main()
}
