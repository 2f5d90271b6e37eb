//! Boots one guest under QEMU's software emulation, with no network card, and follows its output.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

use super::guest;
use super::kernel::Kernel;
use crate::{host, packages};

/// Longer than any one test, so only a guest that hangs is this quiet.
const SILENCE: Duration = Duration::from_secs(600);
const LONGEST: Duration = Duration::from_secs(3600);
/// `enforcer.guest` is how the tests know where they are. The last three spare the emulator work.
const BOOT_OPTIONS: &str = "console=ttyS0 quiet enforcer.guest systemd.unit=multi-user.target \
                            mitigations=off norandmaps cryptomgr.notests";

/// A guest that is ready to boot.
pub struct Machine {
    name: String,
    directory: PathBuf,
    qemu: Command,
}

/// What a guest is to do.
pub struct Job<'a> {
    pub name: String,
    pub kernel: &'a Kernel,
    /// For the tests to read from the kernel's command line.
    pub boot_option: String,
    /// See [`guest::PLAN`].
    pub plan: Vec<String>,
    /// Each file or directory of the host, and its place below `/payload`.
    pub files: Vec<(PathBuf, String)>,
}

impl Machine {
    pub fn prepare(sh: &Shell, job: &Job<'_>, root_disk: &Path, processors: usize) -> Result<Self> {
        let directory = sh.current_dir().join("target/vm").join(job.name.replace([' ', '/'], "-"));
        sh.remove_path(&directory)?;
        let (initramfs, payload) = (directory.join("initramfs"), directory.join("payload"));
        job.kernel.write_initramfs(sh, &initramfs)?;
        write_payload(sh, job, &payload)?;

        // Writes go to a temporary file, so every guest starts from the same disk.
        let disk = |file: &Path| {
            let file = file.display().to_string().replace(',', ",,");
            ["-drive".to_owned(), format!("file={file},if=virtio,format=raw,snapshot=on")]
        };
        let mut qemu = packages::qemu();
        qemu.args(["-nodefaults", "-nic", "none", "-display", "none", "-m", "4096"])
            .args(["-accel", "tcg", "-cpu", "Nehalem", "-smp", &processors.to_string()])
            .args(["-serial", &format!("file:{}", directory.join("console").display())])
            .args([
                "-serial",
                "stdio",
                "-append",
                &format!("{BOOT_OPTIONS} {}", job.boot_option),
                "-kernel",
            ])
            .arg(job.kernel.image())
            .arg("-initrd")
            .arg(initramfs)
            .args([root_disk, &payload].into_iter().flat_map(disk))
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        Ok(Self { name: job.name.clone(), directory, qemu })
    }

    /// Gives all that the tests printed, if they passed.
    pub fn run(&mut self) -> Result<Vec<String>> {
        let mut qemu = self.qemu.spawn().context("cannot start QEMU")?;
        let followed = follow(&self.name, &mut qemu, SILENCE);
        qemu.kill().and_then(|()| qemu.wait())?;
        fs::remove_file(self.directory.join("payload"))?;
        let console = self.directory.join("console");
        followed.with_context(|| format!("{} (its console is in {})", self.name, console.display()))
    }
}

fn write_payload(sh: &Shell, job: &Job<'_>, disk: &Path) -> Result<()> {
    let tree = disk.with_extension("tree");
    sh.write_file(tree.join(guest::PLAN), job.plan.join("\n"))?;
    let own = [
        (job.kernel.modules(), "modules".to_owned()),
        ("xtask/guest/suite.service".into(), "suite.service".to_owned()),
    ];
    for (from, to) in job.files.iter().chain(&own) {
        let to = tree.join(to);
        sh.create_dir(to.parent().unwrap_or(&tree))?;
        cmd!(sh, "cp --recursive --dereference {from} {to}").quiet().run()?;
    }
    cmd!(sh, "chmod --recursive a+rX {tree}").quiet().run()?;
    sh.write_file(disk, "")?;
    let options = ["-q", "-t", "ext4", "-O", "^has_journal", "-d"];
    host::system(sh, "mke2fs").args(options).arg(&tree).arg(disk).arg("4G").run()?;
    Ok(sh.remove_path(tree)?)
}

fn follow(name: &str, qemu: &mut Child, silence: Duration) -> Result<Vec<String>> {
    let output = BufReader::new(qemu.stdout.take().context("QEMU has no output")?);
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        output.split(b'\n').map_while(Result::ok).try_for_each(|it| sender.send(it))
    });
    let (started, mut said) = (Instant::now(), Vec::new());
    loop {
        let line = match lines.recv_timeout(silence) {
            Ok(line) => String::from_utf8_lossy(&line).trim_end().to_owned(),
            Err(RecvTimeoutError::Timeout) => bail!("the guest was silent for {silence:?}"),
            Err(RecvTimeoutError::Disconnected) => bail!("the guest ended without passing"),
        };
        if line == guest::PASSED {
            let ran = said.iter().any(|line: &String| super::cases::total(line) > Some(0));
            ensure!(ran, "the guest ran no test");
            return Ok(said);
        }
        ensure!(started.elapsed() < LONGEST, "the guest took more than {LONGEST:?}");
        if !line.is_empty() {
            println!("[{name}, {:3} s] {line}", started.elapsed().as_secs());
        }
        said.push(line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(script: &str, silence: Duration) -> Result<usize, String> {
        let mut stand_in = Command::new("sh");
        let mut stand_in = stand_in.args(["-c", script]).stdout(Stdio::piped()).spawn().unwrap();
        let outcome = follow("guest", &mut stand_in, silence);
        stand_in.kill().and_then(|()| stand_in.wait()).unwrap();
        outcome.map(|lines| lines.len()).map_err(|error| error.to_string())
    }

    #[test]
    fn only_a_guest_that_ran_tests_and_says_so_passes() {
        let (test, passed) =
            ("echo 'test result: ok. 1 passed'", format!("echo '{}'", guest::PASSED));
        assert_eq!(outcome(&format!("{test}; {passed}"), SILENCE), Ok(1));
        assert_eq!(outcome(test, SILENCE), Err("the guest ended without passing".into()));
        assert_eq!(outcome(&passed, SILENCE), Err("the guest ran no test".into()));
        let hung = outcome("exec sleep 600", Duration::from_millis(20));
        assert_eq!(hung, Err("the guest was silent for 20ms".into()));
    }
}
