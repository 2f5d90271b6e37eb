//! `enforcer run` in a lab: configuring one, starting it, and reading what it recorded.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Cgroup, Lab, Probe, Records};

/// The options of an `enforcer run`. It always has a log of its own.
#[must_use]
pub struct Run<'lab> {
    lab: &'lab Lab,
    options: Vec<OsString>,
    log: PathBuf,
}

impl Lab {
    /// A builder for an `enforcer run`.
    pub fn run(&self) -> Run<'_> {
        let log = self.directory().join(self.unique("log.jsonl"));
        Run { lab: self, options: vec!["--log".into(), log.clone().into()], log }
    }
}

impl Run<'_> {
    /// Logs to this file, and not to a new one.
    pub fn log(mut self, file: impl Into<PathBuf>) -> Self {
        self.log = file.into();
        self.options[1] = self.log.clone().into();
        self
    }

    /// Adds any option, or an option's value.
    pub fn arg(mut self, option: impl AsRef<OsStr>) -> Self {
        self.options.push(option.as_ref().into());
        self
    }

    pub fn broker(self, endpoint: SocketAddr) -> Self {
        self.arg("--broker").arg(endpoint.to_string())
    }

    pub fn resolver(self, endpoint: SocketAddr) -> Self {
        self.arg("--resolver").arg(endpoint.to_string())
    }

    pub fn allow(self, rule: impl ToString) -> Self {
        self.arg("--allow").arg(rule.to_string())
    }

    /// Uses a policy whose one profile has these keys.
    pub fn profile(self, keys: &str) -> Self {
        self.policy(&format!("version = 1\n[profiles.p]\n{keys}\n"))
    }

    /// Uses the profile `p` of this policy.
    pub fn policy(self, text: &str) -> Self {
        let file = self.lab.write(&self.lab.unique("policy.toml"), text);
        self.arg("--policy").arg(file).arg("--profile").arg("p")
    }

    /// The whole command line that confines `program`, waiting for the program's arguments.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.lab.enforcer();
        command.arg("run").args(&self.options).arg("--").arg(program);
        command
    }

    pub fn log_path(&self) -> &Path {
        &self.log
    }

    /// The log, which is complete once the [`Self::command`] has exited.
    pub fn records(&self) -> Records {
        Records::read(&self.log)
    }

    /// Confines a probe, and returns once it is running.
    pub fn start(self) -> Confined {
        let run = self.arg("--quiet");
        let earlier = run.lab.run_cgroups();
        let probe = Probe::spawn(run.command(run.lab.probe_path()));
        let cgroup = run.lab.run_cgroups().into_iter().find(|cgroup| {
            !earlier.contains(cgroup) && !cgroup.path().to_string_lossy().ends_with("-broker")
        });
        Confined { probe, cgroup: cgroup.expect("a cgroup for the run"), log: run.log }
    }
}

/// A [`Probe`] under a live `enforcer run`.
pub struct Confined {
    probe: Probe,
    cgroup: Cgroup,
    log: PathBuf,
}

impl Confined {
    pub fn cgroup(&self) -> &Cgroup {
        &self.cgroup
    }

    pub fn log_path(&self) -> &Path {
        &self.log
    }

    /// Ends the run, which must succeed, and returns its complete log.
    #[track_caller]
    pub fn finish(self) -> Records {
        self.probe.finish();
        Records::read(&self.log)
    }
}

impl Deref for Confined {
    type Target = Probe;

    fn deref(&self) -> &Probe {
        &self.probe
    }
}

impl DerefMut for Confined {
    fn deref_mut(&mut self) -> &mut Probe {
        &mut self.probe
    }
}
