//! The real daemon and commands, either able to abort revoked flows or not.
//!
//! One that is in another network namespace, with no right to leave it, aborts nothing. Then only
//! the backstop stands between a revoked flow and its listener.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use enforcer_tests::{Lab, Outcome, Records, eventually, hash};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub struct Controller {
    pub aborts: bool,
    daemon: Child,
    log: PathBuf,
    unread: File,
}

impl Controller {
    pub fn start(lab: &Lab, policy: &str, aborts: bool) -> Self {
        lab.set_policy(policy);
        let log = lab.write("model.jsonl", "");
        let mut command = enforcer(lab, aborts);
        command.args(["daemon", "--prove-every=0", "--record-budget=0", "--policy"]);
        command.arg(lab.policy_path()).arg("--log").arg(&log);
        command.stderr(File::create(lab.directory().join("model.stderr")).unwrap());
        let daemon = placed(lab, aborts, move || command.stdin(Stdio::null()).spawn().unwrap());
        let mut controller = Self { aborts, daemon, unread: File::open(&log).unwrap(), log };
        controller.await_load(lab, policy);
        controller
    }

    pub fn reload(&mut self, lab: &Lab, policy: &str) {
        lab.set_policy(policy);
        self.signal(Signal::SIGHUP);
        self.await_load(lab, policy);
    }

    /// `quarantine` or `release`.
    pub fn tell(&self, lab: &Lab, action: &str, workload: &Path) {
        let mut command = enforcer(lab, self.aborts);
        command.arg(action).arg(workload);
        let outcome = placed(lab, self.aborts, move || Outcome::of(&mut command));
        assert!(outcome.code == Some(0) || outcome.stderr.contains("its parent"), "{outcome:#?}");
    }

    pub fn stop(&mut self) -> Records {
        self.signal(Signal::SIGTERM);
        assert!(self.daemon.wait().unwrap().success());
        Records::read(&self.log)
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.daemon.id().cast_signed()), signal).unwrap();
    }

    /// The record comes once the revoked flows have been aborted.
    fn await_load(&mut self, lab: &Lab, policy: &str) {
        let (loaded, mut text) =
            (format!(r#""event":"loaded","hash":"{}""#, hash(policy)), String::new());
        eventually("the policy to be loaded", || {
            self.unread.read_to_string(&mut text).unwrap();
            if text.contains(r#""event":"refused""#) || self.daemon.try_wait().unwrap().is_some() {
                panic!(
                    "{}",
                    std::fs::read_to_string(lab.directory().join("model.stderr")).unwrap()
                );
            }
            text.contains(&loaded).then_some(())
        });
    }
}

fn enforcer(lab: &Lab, aborts: bool) -> Command {
    if aborts { lab.enforcer() } else { lab.enforcer_without_namespaces() }
}

fn placed<T: Send>(lab: &Lab, beside_the_agents: bool, start: impl FnOnce() -> T + Send) -> T {
    if beside_the_agents { start() } else { lab.on_internet(start) }
}
