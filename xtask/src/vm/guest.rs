//! The part of xtask that runs inside the guest: it starts each test program, and says how it went.
//!
//! A test may reboot the guest. Its program then starts again, and those before it do not.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{host, protocols};

/// One line for each program: its name in `/payload/bin`, and its filters.
pub const PLAN: &str = "plan";
/// The last line of a guest whose tests all passed. Nothing else counts as a pass.
pub const PASSED: &str = "guest: all passed";
const DONE: &str = "/var/lib/programs-done";
/// The percentage of the large counts. Emulation is some twenty times as slow as the host.
const SCALE: &str = "3";

pub fn run() -> Result<()> {
    let plan = fs::read_to_string(format!("/payload/{PLAN}"))
        .context("this is not the guest\nhelp: run `cargo xtask vm`")?;
    let mut outcomes = fs::read_to_string(DONE).unwrap_or_default();
    for line in plan.lines().skip(outcomes.len()) {
        let (program, filters) = line.split_once(' ').unwrap_or((line, ""));
        let missing = if program == "kernel" { protocols::missing()? } else { Vec::new() };
        let status = Command::new(format!("/payload/bin/{program}"))
            .args(["--ignored", "--color=never"])
            .args(missing.iter().map(protocols::Protocol::skip))
            .args(filters.split_whitespace())
            .env_clear()
            .env("PATH", host::SYSTEM_PATH)
            .env("ENFORCER_TEST_SCALE", SCALE)
            .status()?;
        missing.iter().for_each(protocols::Protocol::announce);
        outcomes.push(if status.success() { '+' } else { '-' });
        fs::write(DONE, &outcomes)?;
    }
    ensure!(!outcomes.contains('-'), "a test failed");
    println!("{PASSED}");
    Ok(())
}
