//! Runs single commands as root, through sudo unless xtask is root already.
//!
//! Cargo never runs this way, so nothing in the checkout comes to belong to root.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::host;

/// What a test or the demo takes from the caller's environment, by prefix.
const PASSED_ON: &[&str] =
    &["TERM", "NO_COLOR", "RUST_BACKTRACE", "RUST_TEST_", "PROPTEST_", "ENFORCER_TEST_"];

/// Starts commands as root.
pub struct Root<'a> {
    sh: &'a Shell,
    sudo: bool,
    /// For our own programs, as `NAME=VALUE`.
    variables: Vec<String>,
}

impl<'a> Root<'a> {
    /// Says what root is needed for, since sudo may be about to ask for a password.
    pub fn in_order_to(sh: &'a Shell, purpose: &str) -> Result<Self> {
        if cmd!(sh, "id -u").read()? == "0" {
            return Ok(Self { sh, sudo: false, variables: Vec::new() });
        }
        ensure!(
            host::has_command("sudo"),
            "cannot {purpose}: that takes root, and sudo is not installed\n\
             help: install sudo, or run this command as root"
        );
        eprintln!("Using sudo to {purpose}.");
        Ok(Self { sh, sudo: true, variables: Vec::new() })
    }

    /// Sets a variable for our own programs.
    pub fn with(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.variables.push(format!("{name}={value}"));
        self
    }

    /// A system tool. It keeps the environment, as far as sudo lets it, for the sake of proxies.
    pub fn tool(&self, words: &[&str]) -> Cmd<'a> {
        if self.sudo { cmd!(self.sh, "sudo env") } else { cmd!(self.sh, "env") }.args(words).quiet()
    }

    /// Whether one of our programs succeeds.
    pub fn passes(&self, program: &Path, arguments: &[String]) -> Result<bool> {
        let status = self.own_program(program, arguments).status();
        Ok(status.with_context(|| format!("cannot start {}", program.display()))?.success())
    }

    /// All that one of our programs printed, if it failed.
    pub fn failure(&self, program: &Path, arguments: &[String]) -> Result<Option<String>> {
        let output = self.own_program(program, arguments).output()?;
        let printed = || String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
        Ok((!output.status.success()).then(printed))
    }

    /// The output of one of our programs, which must succeed.
    pub fn read(&self, program: &Path, arguments: &[String]) -> Result<String> {
        let output = self.own_program(program, arguments).stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "{} failed", program.display());
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Uses a clean environment, the same with or without sudo. `SUDO_UID` or a proxy variable would
    /// change what `enforcer run` does in a test.
    fn own_program(&self, program: &Path, arguments: &[String]) -> Command {
        let passed_on = env::vars_os().filter_map(|(name, value)| {
            let (name, value) = (name.to_str()?, value.to_str()?);
            let wanted = PASSED_ON.iter().any(|prefix| name.starts_with(prefix));
            wanted.then(|| format!("{name}={value}"))
        });
        let path = format!("PATH={}", host::SYSTEM_PATH);
        let mut command = Command::from(self.tool(&["--ignore-environment", &path]));
        command
            .args(passed_on)
            .args(&self.variables)
            .arg(program)
            .args(arguments)
            .stdin(Stdio::null());
        command
    }
}
