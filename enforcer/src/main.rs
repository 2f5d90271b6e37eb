//! The `enforcer` command.

mod audit;
mod cgroup;
mod cli;
mod cluster;
mod companion;
mod daemon;
mod descriptor;
mod discovery;
mod dns;
mod enclosure;
mod enforce;
mod host;
mod kernel;
mod memory;
mod panics;
mod policy_file;
mod report;
mod revoke;
mod sandbox;
mod sockets;
mod stderr;
mod text;
mod verify;
mod workloads;

fn main() -> std::process::ExitCode {
    cli::main()
}
