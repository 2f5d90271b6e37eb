//! Boots one guest under QEMU's software emulation, with no network card.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::job::Job;
use super::plan::Step;
use super::{guest, monitor};
use crate::{host, packages};

/// `enforcer.guest` is how the tests know where they are. The last four spare the emulator work.
const BOOT_OPTIONS: &str = "console=ttyS0 quiet oops=panic enforcer.guest \
                            systemd.unit=multi-user.target \
                            mitigations=off norandmaps cryptomgr.notests nowatchdog";
/// One processor, whose clock advances by a nanosecond for each instruction, and in real time only
/// while it is idle. So to the guest every host is equally fast, and no timeout in a test, in systemd
/// or in Kubernetes depends on the host's speed or load.
///
/// With two processors, QEMU 7.2 can also run stale code while the kernel patches its own text.
const PROCESSOR: &str = "-accel tcg -cpu Nehalem -smp 1 -icount shift=0";

/// A guest that is ready to boot.
pub struct Machine {
    directory: PathBuf,
    qemu: Command,
}

impl Machine {
    pub fn prepare(
        sh: &Shell,
        job: &Job<'_>,
        steps: &[Step],
        root_disk: &Path,
        directory: PathBuf,
    ) -> Result<Self> {
        let (initramfs, payload) = (directory.join("initramfs"), directory.join("payload"));
        job.kernel.write_initramfs(sh, &initramfs)?;
        write_payload(sh, job, steps, &payload)?;

        // Writes go to a temporary file, so every guest starts from the same disk.
        let disk = |file: &Path| {
            let file = file.display().to_string().replace(',', ",,");
            ["-drive".to_owned(), format!("file={file},if=virtio,format=raw,snapshot=on")]
        };
        let mut qemu = packages::qemu();
        qemu.args(["-nodefaults", "-nic", "none", "-display", "none", "-m", "4096"])
            .args(PROCESSOR.split(' '))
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
        Ok(Self { directory, qemu })
    }

    /// Hands each line that the guest prints to `report`. It fails if the guest breaks down, and not
    /// if a test does.
    pub fn run(mut self, report: impl FnMut(&str)) -> Result<()> {
        let mut qemu = self.qemu.spawn().context("cannot start QEMU")?;
        let output = qemu.stdout.take().context("QEMU has no output")?;
        let console = self.directory.join("console");
        let followed = monitor::follow(output, &console, monitor::HANG_TIMEOUT, report);
        qemu.kill().and_then(|()| qemu.wait())?;
        fs::remove_file(self.directory.join("payload"))?;
        followed.with_context(|| format!("see {}", console.display()))
    }
}

fn write_payload(sh: &Shell, job: &Job<'_>, steps: &[Step], disk: &Path) -> Result<()> {
    let tree = disk.with_extension("tree");
    let plan: String = steps.iter().map(|step| format!("{step}\n")).collect();
    sh.write_file(tree.join(guest::PLAN), plan)?;
    sh.copy_file("xtask/guest/suite.service", &tree)?;
    // Links among the modules are not followed: `make modules_install` leaves two to the whole source.
    let modules = job.kernel.modules();
    cmd!(sh, "cp --recursive -H {modules} {tree}/modules").quiet().run()?;
    for (from, to) in &job.files {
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
